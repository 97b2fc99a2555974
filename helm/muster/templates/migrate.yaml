{{- define "muster.migration" -}}
{{- $needs := list . (concat (list "database" "declared") (ternary (list) (list "files" "uploads") (empty .Values.backup.restoreFrom))) -}}
metadata:
  labels: {{- include "muster.selector" (list . "upkeep") | nindent 4 }}
  annotations:
    checksum/declared: {{ list .Values.queues .Values.policy | toJson | sha256sum | quote }}
spec:
  {{- include "muster.ownPod" $needs | nindent 2 }}
  restartPolicy: Never
  nodeSelector: {{ toJson .Values.defaults.nodeSelector }}
  tolerations: {{ toJson .Values.defaults.tolerations }}
  {{- with .Values.backup.restoreFrom }}
  initContainers:
    - name: restore
      args: [restore, {{ quote . }}, --if-empty, --wait=10m]
      resources: {{ toJson $.Values.defaults.resources }}
      {{- include "muster.container" $needs | nindent 6 }}
  {{- end }}
  containers:
    - name: migrate
      args:
        - migrate
        - --wait=10m
        - {{ printf "--url=%s" (include "muster.url" .) | quote }}
        - {{ printf "--name=%s" (replace "$" "$$" .Values.project.name) | quote }}
        {{- if .Values.project.changeUrl }}
        - --change-url
        {{- end }}
        {{- range list "queues" "policy" }}
        {{- if get $.Values . }}
        - --{{ . }}=/etc/muster/declared/{{ . }}
        {{- end }}
        {{- end }}
      resources: {{ toJson .Values.defaults.resources }}
      {{- include "muster.container" (list . (list "database" "declared")) | nindent 6 }}
{{- end }}
{{- $pod := include "muster.migration" . }}
# Not a hook, which would run before the bundled Postgres exists. New pods are not ready until it has run, and its name
# changes whenever it has something new to do.
apiVersion: batch/v1
kind: Job
metadata: {{- include "muster.metadata" (list . "upkeep" "migrate" (sha256sum $pod | trunc 8)) | nindent 2 }}
spec:
  backoffLimit: 4
  template: {{- $pod | nindent 4 }}
