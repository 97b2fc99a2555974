{{- $muster := include "muster.name" . }}
{{- range $name, $role := include "muster.roles" . | fromYaml }}
{{- $self := list $ $name }}{{ $needs := list $ (append $role.needs $name) }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "muster.metadata" $self | nindent 2 }}
spec:
  {{- if not $role.autoscaling.enabled }}
  replicas: {{ $role.replicas }}
  {{- end }}
  strategy: {rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}
  # Callers get this long to find a new pod before an old one goes.
  minReadySeconds: 5
  selector:
    matchLabels: {{- include "muster.selector" $self | nindent 6 }}
  template:
    metadata:
      labels: {{- include "muster.selector" $self | nindent 8 }}
      annotations: {{ toJson $role.podAnnotations }}
    spec:
      {{- include "muster.ownPod" $needs | nindent 6 }}
      nodeSelector: {{ toJson $role.nodeSelector }}
      tolerations: {{ toJson $role.tolerations }}
      topologySpreadConstraints:
        {{- range list "topology.kubernetes.io/zone" "kubernetes.io/hostname" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "muster.selector" $self | nindent 14 }}
        {{- end }}
      terminationGracePeriodSeconds: 45
      containers:
        - name: {{ $name }}
          args: [serve, {{ $name }}]
          resources: {{ toJson $role.resources }}
          ports:
            {{- if eq $name "gateway" }}
            - {name: public, containerPort: 8400}
            {{- else if eq $name "api" }}
            - {name: public, containerPort: 8401}
            {{- end }}
            - {name: peers, containerPort: 8402}
            - {name: status, containerPort: 8403}
          readinessProbe: {grpc: {port: 8403}, periodSeconds: 3, timeoutSeconds: 5}
          livenessProbe: {grpc: {port: 8403, service: live}, timeoutSeconds: 5, failureThreshold: 6}
          {{- include "muster.container" $needs | nindent 10 }}
          {{- $env := dict "MUSTER_DRAIN_DELAY" "15s" "MUSTER_DATABASE_CONNECTIONS" (toString (int $role.databaseConnections)) }}
          {{- $peers := list }}
          {{- range $role.calls }}{{ $peers = append $peers (printf "%s=%s-%s-peers:8402" . $muster .) }}{{ end }}
          {{- $_ := set $env "MUSTER_PEERS" (join "," $peers) }}
          {{- if eq $name "gateway" }}
          {{- $_ := set $env "MUSTER_TRUSTED_PROXIES" (join "," $.Values.gateway.trustedProxies) }}
          {{- $_ := set $env "MUSTER_DOWNLOAD_ENDPOINT" $.Values.s3.downloadEndpoint }}
          {{- end }}
          {{- range $variable, $value := mergeOverwrite $env $role.env }}
          {{- with $value }}
          - {name: {{ quote $variable }}, value: {{ quote . }}}
          {{- end }}
          {{- end }}
---
# Headless, so that callers balance each call over the replicas themselves.
apiVersion: v1
kind: Service
metadata: {{- include "muster.metadata" (append $self "peers") | nindent 2 }}
spec:
  clusterIP: None
  selector: {{- include "muster.selector" $self | nindent 4 }}
  ports: [{name: peers, port: 8402}, {name: status, port: 8403}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "muster.metadata" $self | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "muster.selector" $self | nindent 6 }}
{{- if $role.autoscaling.enabled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {{- include "muster.metadata" $self | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ $muster }}-{{ $name }}}
  minReplicas: {{ $role.replicas }}
  maxReplicas: {{ $role.autoscaling.maxReplicas }}
  metrics:
    - type: Resource
      resource: {name: cpu, target: {type: Utilization, averageUtilization: {{ $role.autoscaling.targetCPUPercent }}}}
{{- end }}
{{- end }}
