{{/* One replica each of Postgres, Redis and an S3 server, for a trial. */}}
{{- $keys := include "muster.secret" . }}
{{- range $name, $port := dict "postgres" 5432 "redis" 6379 "s3" 8333 }}
{{- $self := list $ $name }}{{ $server := get $.Values $name }}
{{- if $server.bundled }}
---
apiVersion: v1
kind: Service
metadata: {{- include "muster.metadata" $self | nindent 2 }}
spec:
  selector: {{- include "muster.selector" $self | nindent 4 }}
  ports: [{name: {{ $name }}, port: {{ $port }}}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "muster.metadata" $self | nindent 2 }}
spec:
  serviceName: {{ include "muster.name" $ }}-{{ $name }}
  selector:
    matchLabels: {{- include "muster.selector" $self | nindent 6 }}
  {{- with $server.storage }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: {{ quote .size }}}}
        {{- with .className }}
        storageClassName: {{ quote . }}
        {{- end }}
  {{- end }}
  template:
    metadata:
      labels: {{- include "muster.selector" $self | nindent 8 }}
    spec:
      {{- include "muster.pod" (list $ (ternary 1000 999 (eq $name "s3"))) | nindent 6 }}
      nodeSelector: {{ toJson $.Values.defaults.nodeSelector }}
      tolerations: {{ toJson $.Values.defaults.tolerations }}
      volumes: [{name: tmp, emptyDir: {}}]
      containers:
        - name: {{ $name }}
          image: {{ quote $server.image }}
          resources: {{ toJson $server.resources }}
          {{- include "muster.confined" $ | nindent 10 }}
          {{- if eq $name "postgres" }}
          args: [postgres, -c, max_connections={{ add $server.connectionBudget 10 }}, -c, shared_buffers=256MB, -c, max_wal_size=2GB]
          env:
          - {name: POSTGRES_USER, value: muster}
          - {name: POSTGRES_INITDB_ARGS, value: --locale=C --encoding=UTF8}
          - {name: PGDATA, value: /var/lib/postgresql/data/muster}
          {{- include "muster.fromSecret" (list "POSTGRES_PASSWORD" $keys) | indent 10 }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/postgresql/data}
            - {name: tmp, mountPath: /tmp}
            - {name: tmp, mountPath: /var/run/postgresql}
          readinessProbe: {exec: {command: [pg_isready, -h, 127.0.0.1, -U, muster]}, periodSeconds: 5, timeoutSeconds: 5}
          {{- else if eq $name "redis" }}
          command: [redis-server, --save, "", --requirepass, $(REDIS_PASSWORD)]
          env: {{- include "muster.fromSecret" (list "REDIS_PASSWORD" $keys) | indent 10 }}
          readinessProbe: {tcpSocket: {port: 6379}, periodSeconds: 5}
          {{- else }}
          command: [sh, -c, {{ $.Files.Get "files/s3.sh" | replace "$" "$$" | quote }}]
          env: {{- include "muster.fromSecret" (list "AWS_SECRET_ACCESS_KEY" $keys "S3_PASSWORD") | indent 10 }}
          volumeMounts: [{name: data, mountPath: /data}, {name: tmp, mountPath: /tmp}]
          readinessProbe: {exec: {command: [test, -e, /tmp/ready]}, periodSeconds: 5, timeoutSeconds: 5}
          {{- end }}
{{- end }}
{{- end }}
