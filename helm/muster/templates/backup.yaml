{{- if .Values.backup.schedule }}
{{- $needs := list . (list "database" "files" "uploads" "operator" "scripts") }}
apiVersion: batch/v1
kind: CronJob
metadata: {{- include "muster.metadata" (list . "upkeep" "backup") | nindent 2 }}
spec:
  schedule: {{ quote .Values.backup.schedule }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 1
      template:
        metadata:
          labels: {{- include "muster.selector" (list . "upkeep") | nindent 12 }}
        spec:
          {{- include "muster.ownPod" $needs | nindent 10 }}
          restartPolicy: Never
          nodeSelector: {{ toJson .Values.defaults.nodeSelector }}
          tolerations: {{ toJson .Values.defaults.tolerations }}
          containers:
            - name: backup
              args: [backup, {{ printf "%s/$(POD)" (trimSuffix "/" .Values.backup.to) | quote }}]
              resources: {{ toJson .Values.defaults.resources }}
              {{- include "muster.container" $needs | nindent 14 }}
              - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
{{- end }}
