{{/* Templates that take a list get the root context first. */}}

{{- define "muster.name" -}}
{{ ternary .Release.Name (printf "%s-muster" .Release.Name) (contains "muster" .Release.Name) | trunc 36 | trimSuffix "-" }}
{{- end }}

{{/* (list $ COMPONENT) */}}
{{- define "muster.selector" -}}
app.kubernetes.io/name: muster
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* (list $ COMPONENT [SUFFIX]) */}}
{{- define "muster.metadata" -}}
name: {{ include "muster.name" (first .) }}-{{ rest . | join "-" }}
namespace: {{ (first .).Release.Namespace }}
labels:
  {{- include "muster.selector" (slice . 0 2) | nindent 2 }}
  app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{/* Every role's settings over the defaults, with what it needs and calls, as YAML. */}}
{{- define "muster.roles" -}}
{{- $roles := dict }}
{{- range $name, $facts := .Files.Get "files/roles.yaml" | fromYaml }}
{{- $_ := set $roles $name (mergeOverwrite (deepCopy $.Values.defaults) (get $.Values.roles $name | default dict) $facts) }}
{{- end }}
{{- toYaml $roles }}
{{- end }}

{{- define "muster.url" -}}
{{ .Values.project.url | default (printf "http://%s-gateway.%s.svc:%v/" (include "muster.name" .) .Release.Namespace .Values.gateway.service.port) }}
{{- end }}

{{- define "muster.secret" -}}
{{ .Values.secrets.existingSecret | default (printf "%s-keys" (include "muster.name" .)) }}
{{- end }}

{{/* (list VARIABLE SECRET [KEY]) */}}
{{- define "muster.fromSecret" }}
- name: {{ first . }}
  valueFrom: {secretKeyRef: {name: {{ index . 1 | quote }}, key: {{ ternary (last .) (first .) (eq (len .) 3) }}}}
{{- end }}

{{/* (list $ USER): what Pod Security "restricted" asks of a pod. */}}
{{- define "muster.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false
imagePullSecrets: {{ toJson (first .).Values.imagePullSecrets }}
securityContext:
  runAsNonRoot: true
  runAsUser: {{ last . }}
  runAsGroup: {{ last . }}
  fsGroup: {{ last . }}
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "muster.confined" -}}
securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
{{- end }}
