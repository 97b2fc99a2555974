{{- if .Values.workers.replicas }}
{{- $self := list . "worker" }}
{{- with .Values.workers }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "muster.metadata" $self | nindent 2 }}
spec:
  replicas: {{ .replicas }}
  selector:
    matchLabels: {{- include "muster.selector" $self | nindent 6 }}
  template:
    metadata:
      labels: {{- include "muster.selector" $self | nindent 8 }}
    spec:
      {{- include "muster.pod" (list $ 65534) | nindent 6 }}
      priorityClassName: {{ quote .priorityClassName }}
      nodeSelector: {{ toJson .nodeSelector }}
      tolerations: {{ toJson .tolerations }}
      # A client takes up to a minute to hand its tasks back.
      terminationGracePeriodSeconds: 70
      volumes: [{name: data, emptyDir: {}}, {name: tmp, emptyDir: {}}]
      containers:
        - name: worker
          image: {{ quote .image }}
          command: [sh, -c, {{ $.Files.Get "files/worker.sh" | replace "$" "$$" | quote }}]
          workingDir: /var/lib/boinc
          {{- include "muster.confined" $ | nindent 10 }}
          env:
            - {name: MUSTER_URL, value: {{ include "muster.url" $ | quote }}}
            - {name: WORKER_CORES, value: "{{ int .cores }}"}
            - {name: WORKER_MEMORY_MIB, value: "{{ int .memoryMiB }}"}
          resources:
            requests: {cpu: {{ quote .cpuRequest }}}
            limits: {memory: {{ add .memoryMiB 128 }}Mi}
          volumeMounts: [{name: data, mountPath: /var/lib/boinc}, {name: tmp, mountPath: /tmp}]
{{- end }}
{{- end }}
