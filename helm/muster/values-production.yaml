# An example, with Postgres, Redis and S3 of your own. It expects these Secrets:
#   muster-keys      MUSTER_SERVICE_TOKEN, MUSTER_OPERATOR_TOKEN, MUSTER_UPLOAD_KEYS
#   muster-postgres  MUSTER_DATABASE_URL=postgres://USER:PASSWORD@HOST/DATABASE?sslmode=verify-full&sslrootcert=/etc/muster/ca/ca.crt
#   muster-redis     MUSTER_REDIS_URL=rediss://:PASSWORD@HOST
#   muster-s3        AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY
#   muster-ca, muster-peer-tls, muster-api-tls, muster-web-tls: see `tls` in values.yaml

project: {name: Example Lab, url: "https://lab.example.org/"}
secrets: {existingSecret: muster-keys}
postgres: {bundled: false, existingSecret: muster-postgres, connectionBudget: 300}
redis: {bundled: false, existingSecret: muster-redis}
s3:
  bundled: false
  url: s3://lab/muster
  endpoint: https://s3.example.org
  downloadEndpoint: https://s3.example.org
  existingSecret: muster-s3
tls: {apiSecret: muster-api-tls, peerSecret: muster-peer-tls, caSecret: muster-ca}

defaults:
  replicas: 2
  resources: {requests: {cpu: 250m, memory: 256Mi}}
  env:
    MUSTER_IDLE_POLL: 10m
    OTEL_EXPORTER_OTLP_ENDPOINT: http://collector.monitoring:4318
    OTEL_TRACES_SAMPLER: parentbased_traceidratio
    OTEL_TRACES_SAMPLER_ARG: "0.05"
roles:
  gateway:
    autoscaling: {enabled: true, maxReplicas: 10}
    resources: {requests: {cpu: 500m, memory: 1Gi}}
  scheduler:
    autoscaling: {enabled: true, maxReplicas: 6}
    resources: {requests: {cpu: 500m}}

gateway: {trustedProxies: [10.0.0.0/8]}
api:
  service: {type: LoadBalancer}
ingress: {enabled: true, tlsSecret: muster-web-tls}
monitoring: {serviceMonitor: true, alerts: true, dashboard: true}
backup: {schedule: "0 3 * * *", to: "s3://lab-backups/muster"}

queues:
  root:
    queues:
      default: {capacity: 20%}
      physics: {capacity: 80%}
policy:
  plan_classes:
    big_cuda: {gpu_type: nvidia, cuda: true, min_gpu_ram_mb: 8192}
