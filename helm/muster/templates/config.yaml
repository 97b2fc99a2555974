apiVersion: v1
kind: ServiceAccount
metadata: {{- include "muster.metadata" (list . "services") | nindent 2 }}
---
# For the pods that use S3.
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "muster.metadata" (list . "files") | nindent 2 }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "muster.metadata" (list . "scripts") | nindent 2 }}
data: {{ toJson .Values.scripts }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "muster.metadata" (list . "declared") | nindent 2 }}
data:
  queues: {{ toJson .Values.queues | quote }}
  policy: {{ toJson .Values.policy | quote }}
