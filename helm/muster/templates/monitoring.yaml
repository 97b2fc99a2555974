{{- define "muster.monitoring" -}}
{{- $metadata := include "muster.metadata" (list . "monitoring") | fromYaml }}
{{- toYaml (mergeOverwrite $metadata (dict "labels" .Values.monitoring.labels)) }}
{{- end }}
{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "muster.monitoring" . | nindent 2 }}
spec:
  selector:
    matchLabels: {{ omit (include "muster.selector" (list . "any") | fromYaml) "app.kubernetes.io/component" | toJson }}
  endpoints: [{port: status}]
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "muster.monitoring" . | nindent 2 }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "muster.metadata" (list . "dashboard") | nindent 2 }}
    grafana_dashboard: "1"
data:
  muster.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
