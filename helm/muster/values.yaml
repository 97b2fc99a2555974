# As they stand, these values give a trial with its own Postgres, Redis and S3 server. See values-production.yaml.

image:
  repository: muster
  tag: ""                    # the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []

project:
  name: Muster
  # Where clients attach. Empty gives the gateway's address inside the cluster.
  url: ""
  # Clients discard their tasks when the URL changes, so a change is refused without this.
  changeUrl: false

# The queue tree and the policy, which holds the plan classes. Each that is set replaces the project's when it changes.
queues: {}
policy: {}
# Validator and assimilator scripts, by name. The image has a shell, and no other interpreter.
scripts: {}

secrets:
  # A Secret with MUSTER_SERVICE_TOKEN, MUSTER_OPERATOR_TOKEN and MUSTER_UPLOAD_KEYS; and POSTGRES_PASSWORD,
  # REDIS_PASSWORD and S3_PASSWORD for the servers that are bundled. Without one they are generated, which needs
  # `helm install`: a tool that only renders the chart must be given one.
  existingSecret: ""

postgres:
  bundled: true
  existingSecret: ""         # with MUSTER_DATABASE_URL, if not bundled
  # The connections that Muster may use in all, counting the extra pods of an upgrade.
  connectionBudget: 200
  image: postgres:15-bookworm
  storage: {size: 10Gi, className: ""}
  resources: {requests: {cpu: 100m, memory: 512Mi}}

redis:
  bundled: true
  existingSecret: ""         # with MUSTER_REDIS_URL, if not bundled
  image: redis:7.2-bookworm
  resources: {requests: {cpu: 20m, memory: 64Mi}}

s3:
  bundled: true
  url: ""                    # s3://BUCKET/PREFIX, if not bundled
  endpoint: ""               # empty for AWS
  region: us-east-1
  # With AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. Leave it empty to use the service account's identity.
  existingSecret: ""
  # The store's URL as clients see it. With this, they fetch large files from there.
  downloadEndpoint: ""
  image: chrislusf/seaweedfs:4.18
  storage: {size: 20Gi, className: ""}
  resources: {requests: {cpu: 50m, memory: 256Mi}}

tls:
  apiSecret: ""              # tls.crt and tls.key, for the api to serve
  peerSecret: ""             # those and ca.crt, for mutual TLS between services. The certificate names "muster"
  caSecret: ""               # ca.crt of a private authority behind Postgres, Redis or S3, at /etc/muster/ca/ca.crt

# For every role, unless it has its own under `roles`.
defaults:
  replicas: 1
  autoscaling: {enabled: false, maxReplicas: 4, targetCPUPercent: 70}
  databaseConnections: 10
  resources: {requests: {cpu: 50m, memory: 64Mi}}
  env: {}                    # such as MUSTER_LOG, or OTEL_EXPORTER_OTLP_ENDPOINT
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
roles:
  gateway: {}
  api: {}
  feeder: {}
  scheduler: {}
  transitioner: {}
  validator: {}
  credit: {}
  assimilator: {}
  janitor: {}

serviceAccount:
  annotations: {}

gateway:
  service: {type: ClusterIP, port: 8400, annotations: {}}
  trustedProxies: []         # networks whose X-Forwarded-For is believed
api:
  service: {type: ClusterIP, port: 8401, annotations: {}}
  host: ""                   # a name under which the Ingress or the route also serves the api
  mailSecret: ""             # with MUSTER_SMTP_URL and MUSTER_MAIL_FROM, to mail links for new passwords

ingress:
  enabled: false
  className: ""
  tlsSecret: ""
  annotations: {}            # let through bodies as large as your outputs
  apiAnnotations: {}         # your controller's way to say that the backend is gRPC
gatewayApi:
  enabled: false
  parentRefs: []

networkPolicy:
  enabled: true
  metricsFrom: [{namespaceSelector: {}}]

monitoring:
  serviceMonitor: false
  alerts: false
  dashboard: false           # a ConfigMap for Grafana's sidecar
  labels: {}

backup:
  schedule: ""               # as for cron
  to: ""                     # s3://BUCKET/PREFIX, reached with the same credentials. Each backup gets a folder there
  restoreFrom: ""            # one such folder, which is restored if the database is empty

# Stock BOINC clients. Each has its own account.
workers:
  replicas: 0
  image: boinc/client:base-ubuntu
  cores: 1
  memoryMiB: 2048
  cpuRequest: 100m           # low, so that they take what others leave
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  # Beside the gateway, DNS and public addresses, as rules of a NetworkPolicy.
  extraEgress: []
