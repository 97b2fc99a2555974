{{- if not .Values.secrets.existingSecret }}
{{- $old := dig "data" dict (lookup "v1" "Secret" .Release.Namespace (include "muster.secret" .)) }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "muster.metadata" (list . "keys") | nindent 2 }}
  annotations:
    # The volumes that these open outlive the release too.
    helm.sh/resource-policy: keep
# A tool that renders the chart without looking at the cluster would draw new keys. It then fails, and nothing is lost.
immutable: true
data:
  {{- range list "MUSTER_SERVICE_TOKEN" "MUSTER_OPERATOR_TOKEN" "MUSTER_UPLOAD_KEYS" "POSTGRES_PASSWORD" "REDIS_PASSWORD" "S3_PASSWORD" }}
  {{ . }}: {{ get $old . | default (randAlphaNum 40 | b64enc) | quote }}
  {{- end }}
{{- end }}
