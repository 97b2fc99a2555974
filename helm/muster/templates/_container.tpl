{{/* Each of these takes (list $ NEEDS), where NEEDS is a list of the names that are tested below. */}}

{{/* A pod of Muster's own image, but for its containers. */}}
{{- define "muster.ownPod" -}}
{{- $ := first . }}
{{- include "muster.pod" (list $ 65534) }}
serviceAccountName: {{ include "muster.name" $ }}-{{ ternary "files" "services" (has "files" (last .)) }}
volumes:
  - {name: tmp, emptyDir: {}}
  {{- range $name, $source := include "muster.mounts" . | fromYaml }}
  - {{ merge (dict "name" $name) $source | toJson }}
  {{- end }}
{{- end }}

{{/* The sources of the folders under /etc/muster, by name. */}}
{{- define "muster.mounts" -}}
{{- $ := first . }}{{ $needs := last . }}{{ $tls := $.Values.tls }}
{{- if $tls.caSecret }}
ca: {secret: {secretName: {{ quote $tls.caSecret }}, items: [{key: ca.crt, path: ca.crt}]}}
{{- end }}
{{- if and $tls.peerSecret (has "services" $needs) }}
peer-tls: {secret: {secretName: {{ quote $tls.peerSecret }}}}
{{- end }}
{{- if and $tls.apiSecret (has "api" $needs) }}
api-tls: {secret: {secretName: {{ quote $tls.apiSecret }}}}
{{- end }}
{{- if has "scripts" $needs }}
scripts: {configMap: {name: {{ include "muster.name" $ }}-scripts, defaultMode: 365}}
{{- end }}
{{- if has "declared" $needs }}
declared: {configMap: {name: {{ include "muster.name" $ }}-declared}}
{{- end }}
{{- end }}

{{/* A container of that image, but for its name, arguments and resources. It ends inside `env`, so more can follow. */}}
{{- define "muster.container" -}}
{{- $ := first . }}{{ $needs := last . }}{{ $values := $.Values }}
{{- $name := include "muster.name" $ }}{{ $keys := include "muster.secret" $ }}{{ $mounts := include "muster.mounts" . | fromYaml -}}
image: {{ printf "%s:%s" $values.image.repository ($values.image.tag | default $.Chart.AppVersion) | quote }}
imagePullPolicy: {{ $values.image.pullPolicy }}
{{ include "muster.confined" $ }}
volumeMounts:
- {name: tmp, mountPath: /tmp}
{{- range $folder, $_ := $mounts }}
- {name: {{ $folder }}, mountPath: /etc/muster/{{ $folder }}, readOnly: true}
{{- end }}
env:
{{- if $mounts.ca }}
- {name: SSL_CERT_DIR, value: "/etc/ssl/certs:/etc/muster/ca"}
{{- end }}
{{- if get $mounts "peer-tls" }}
- {name: MUSTER_PEER_TLS, value: /etc/muster/peer-tls}
{{- end }}
{{- if get $mounts "api-tls" }}
- {name: MUSTER_TLS_CERT, value: /etc/muster/api-tls/tls.crt}
- {name: MUSTER_TLS_KEY, value: /etc/muster/api-tls/tls.key}
{{- end }}
{{- if and $values.api.mailSecret (has "api" $needs) }}
{{- include "muster.fromSecret" (list "MUSTER_SMTP_URL" $values.api.mailSecret) }}
{{- include "muster.fromSecret" (list "MUSTER_MAIL_FROM" $values.api.mailSecret) }}
{{- end }}
{{- if $mounts.scripts }}
- {name: MUSTER_SCRIPTS, value: /etc/muster/scripts}
{{- end }}
{{- range $need, $variable := dict "services" "MUSTER_SERVICE_TOKEN" "uploads" "MUSTER_UPLOAD_KEYS" "operator" "MUSTER_OPERATOR_TOKEN" }}
{{- if has $need $needs }}{{ include "muster.fromSecret" (list $variable $keys) }}{{ end }}
{{- end }}

{{- if and (has "database" $needs) $values.postgres.bundled }}
{{- include "muster.fromSecret" (list "PGPASSWORD" $keys "POSTGRES_PASSWORD") }}
- {name: MUSTER_DATABASE_URL, value: "postgres://muster@{{ $name }}-postgres/muster"}
{{- else if has "database" $needs }}
{{- include "muster.fromSecret" (list "MUSTER_DATABASE_URL" $values.postgres.existingSecret) }}
{{- end }}

{{- if and (has "cache" $needs) $values.redis.bundled }}
{{- include "muster.fromSecret" (list "REDIS_PASSWORD" $keys) }}
- {name: MUSTER_REDIS_URL, value: "redis://:$(REDIS_PASSWORD)@{{ $name }}-redis"}
{{- else if has "cache" $needs }}
{{- include "muster.fromSecret" (list "MUSTER_REDIS_URL" $values.redis.existingSecret) }}
{{- end }}

{{- if and (has "files" $needs) $values.s3.bundled }}
- {name: MUSTER_FILES, value: "s3://muster/files"}
- {name: AWS_ENDPOINT, value: "http://{{ $name }}-s3:8333"}
- {name: AWS_ACCESS_KEY_ID, value: muster}
{{- include "muster.fromSecret" (list "AWS_SECRET_ACCESS_KEY" $keys "S3_PASSWORD") }}
{{- else if has "files" $needs }}
- {name: MUSTER_FILES, value: {{ quote $values.s3.url }}}
- {name: AWS_REGION, value: {{ quote $values.s3.region }}}
{{- with $values.s3.endpoint }}
- {name: AWS_ENDPOINT, value: {{ quote . }}}
{{- end }}
{{- with $values.s3.existingSecret }}
{{- include "muster.fromSecret" (list "AWS_ACCESS_KEY_ID" .) }}
{{- include "muster.fromSecret" (list "AWS_SECRET_ACCESS_KEY" .) }}
{{- end }}
{{- end }}
{{- end }}
