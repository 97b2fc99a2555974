{{- $muster := include "muster.name" . }}{{ $needs := list . list }}
apiVersion: v1
kind: Pod
metadata:
  {{- include "muster.metadata" (list . "test") | nindent 2 }}
  annotations: {helm.sh/hook: test}
spec:
  {{- include "muster.ownPod" $needs | nindent 2 }}
  restartPolicy: Never
  nodeSelector: {{ toJson .Values.defaults.nodeSelector }}
  tolerations: {{ toJson .Values.defaults.tolerations }}
  containers:
    - name: health
      args:
        - health
        {{- range $name, $role := include "muster.roles" . | fromYaml }}
        {{- if $role.replicas }}
        - {{ $muster }}-{{ $name }}-peers:8403
        {{- end }}
        {{- end }}
      {{- include "muster.container" $needs | nindent 6 }}
    {{- /* The api's own certificate need not name its Service. */}}
    {{- if not .Values.tls.apiSecret }}
    - name: api
      args: [status, --cache, "--api=http://{{ $muster }}-api:{{ .Values.api.service.port }}"]
      {{- include "muster.container" $needs | nindent 6 }}
      {{- include "muster.fromSecret" (list "MUSTER_TOKEN" (include "muster.secret" .) "MUSTER_OPERATOR_TOKEN") | indent 6 }}
    {{- end }}
