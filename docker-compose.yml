# Each service in its own container. docs/operations.md explains the variables.

x-muster: &muster
  image: ${MUSTER_IMAGE:-muster}
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-service: &service
  <<: *muster
  restart: unless-stopped
  stop_grace_period: 20s
  depends_on:
    migrate: {condition: service_completed_successfully}
  healthcheck: {test: [CMD, muster, health], interval: 5s, timeout: 10s, start_period: 1m}

x-environment: &environment
  MUSTER_URL: ${MUSTER_URL:-http://127.0.0.1:8400/}
  MUSTER_API: http://api:8401
  MUSTER_PEERS: >-
    api=api:8402, feeder=feeder:8402, scheduler=scheduler:8402, transitioner=transitioner:8402,
    validator=validator:8402, credit=credit:8402, assimilator=assimilator:8402
  MUSTER_FILES: s3://muster/files
  MUSTER_SCRIPTS: /scripts
  AWS_ENDPOINT: http://s3:8333
  AWS_ACCESS_KEY_ID: muster
  MUSTER_LOG:
  MUSTER_IDLE_POLL:
  MUSTER_TRUSTED_PROXIES:
  OTEL_EXPORTER_OTLP_ENDPOINT:
  OTEL_EXPORTER_OTLP_PROTOCOL:

services:
  secrets:
    <<: *muster
    build:
      context: .
      dockerfile: deploy/Dockerfile
    user: "0"
    network_mode: none
    entrypoint: [sh, /secrets.sh]
    environment: [MUSTER_SERVICE_TOKEN, MUSTER_UPLOAD_KEYS, MUSTER_OPERATOR_TOKEN]
    volumes:
      - ./deploy/secrets.sh:/secrets.sh:ro
      - database-secret:/run/muster/database
      - cache-secret:/run/muster/cache
      - files-secret:/run/muster/files
      - services-secret:/run/muster/services
      - uploads-secret:/run/muster/uploads
      - operator-secret:/run/muster/operator

  postgres:
    image: ${POSTGRES_IMAGE:-postgres:15-bookworm}
    restart: unless-stopped
    user: postgres
    command: [postgres, -c, max_connections=300, -c, shared_buffers=512MB, -c, max_wal_size=4GB]
    environment:
      POSTGRES_USER: muster
      POSTGRES_PASSWORD_FILE: /run/muster/database/secret
      POSTGRES_INITDB_ARGS: --locale=C --encoding=UTF8
    volumes: ["postgres:/var/lib/postgresql/data", "database-secret:/run/muster/database:ro"]
    depends_on: &after-secrets
      secrets: {condition: service_completed_successfully}
    healthcheck: {test: [CMD, pg_isready, -h, 127.0.0.1, -U, muster], interval: 3s, start_period: 5m}

  redis:
    image: ${REDIS_IMAGE:-redis:7.2-bookworm}
    restart: unless-stopped
    user: redis
    entrypoint: [sh, -c, 'exec redis-server --save "" --requirepass "$$(cat /run/muster/cache/secret)"']
    volumes: ["redis:/data", "cache-secret:/run/muster/cache:ro"]
    depends_on: *after-secrets
    healthcheck:
      test: [CMD-SHELL, 'REDISCLI_AUTH=$$(cat /run/muster/cache/secret) redis-cli ping | grep -q PONG']
      interval: 3s
      start_period: 1m

  s3:
    image: ${S3_IMAGE:-chrislusf/seaweedfs:4.18}
    restart: unless-stopped
    entrypoint: [sh, -ac, ". /run/muster/files/env; exec sh /s3.sh"]
    volumes: ["s3:/data", "files-secret:/run/muster/files:ro", "./helm/muster/files/s3.sh:/s3.sh:ro"]
    depends_on: *after-secrets
    healthcheck: {test: [CMD, test, -e, /tmp/ready], interval: 3s, start_period: 5m}

  # Also for upkeep: docker compose run --rm migrate COMMAND
  migrate:
    <<: *muster
    command: [migrate, --name, "${MUSTER_NAME:-Muster}"]
    environment:
      <<: *environment
      MUSTER_ENV_FILES: /run/muster/database/env:/run/muster/files/env:/run/muster/uploads/env:/run/muster/operator/env
    volumes:
      - database-secret:/run/muster/database:ro
      - files-secret:/run/muster/files:ro
      - uploads-secret:/run/muster/uploads:ro
      - operator-secret:/run/muster/operator:ro
      - ${MUSTER_SCRIPTS:-scripts}:/scripts
    depends_on:
      postgres: {condition: service_healthy}
      redis: {condition: service_healthy}
      s3: {condition: service_healthy}

  gateway:
    <<: *service
    command: [serve, gateway]
    environment:
      <<: *environment
      MUSTER_ENV_FILES: /run/muster/services/env:/run/muster/uploads/env:/run/muster/files/env
    volumes:
      - services-secret:/run/muster/services:ro
      - uploads-secret:/run/muster/uploads:ro
      - files-secret:/run/muster/files:ro
    ports: ["${GATEWAY_ADDRESS:-127.0.0.1:8400}:8400"]
    networks: [default, workers]

  api:
    <<: *service
    command: [serve, api]
    environment:
      <<: *environment
      MUSTER_SMTP_URL:
      MUSTER_MAIL_FROM:
      MUSTER_ENV_FILES: /run/muster/services/env:/run/muster/database/env:/run/muster/files/env:/run/muster/operator/env
    volumes:
      - services-secret:/run/muster/services:ro
      - database-secret:/run/muster/database:ro
      - files-secret:/run/muster/files:ro
      - operator-secret:/run/muster/operator:ro
    ports: ["${API_ADDRESS:-127.0.0.1:8401}:8401"]

  feeder:
    <<: *service
    command: [serve, feeder]
    environment:
      <<: *environment
      MUSTER_ENV_FILES: /run/muster/services/env:/run/muster/database/env:/run/muster/cache/env
    volumes:
      - services-secret:/run/muster/services:ro
      - database-secret:/run/muster/database:ro
      - cache-secret:/run/muster/cache:ro

  scheduler:
    <<: *service
    command: [serve, scheduler]
    environment:
      <<: *environment
      MUSTER_ENV_FILES: /run/muster/services/env:/run/muster/database/env:/run/muster/cache/env
    volumes:
      - services-secret:/run/muster/services:ro
      - database-secret:/run/muster/database:ro
      - cache-secret:/run/muster/cache:ro

  transitioner:
    <<: *service
    command: [serve, transitioner]
    environment:
      <<: *environment
      MUSTER_ENV_FILES: /run/muster/services/env:/run/muster/database/env
    volumes:
      - services-secret:/run/muster/services:ro
      - database-secret:/run/muster/database:ro

  validator:
    <<: *service
    command: [serve, validator]
    environment:
      <<: *environment
      MUSTER_ENV_FILES: /run/muster/services/env:/run/muster/files/env
    volumes:
      - services-secret:/run/muster/services:ro
      - files-secret:/run/muster/files:ro
      - ${MUSTER_SCRIPTS:-scripts}:/scripts:ro

  credit:
    <<: *service
    command: [serve, credit]
    environment:
      <<: *environment
      MUSTER_ENV_FILES: /run/muster/services/env:/run/muster/database/env
    volumes:
      - services-secret:/run/muster/services:ro
      - database-secret:/run/muster/database:ro

  assimilator:
    <<: *service
    command: [serve, assimilator]
    environment:
      <<: *environment
      MUSTER_ENV_FILES: /run/muster/services/env:/run/muster/database/env:/run/muster/files/env
    volumes:
      - services-secret:/run/muster/services:ro
      - database-secret:/run/muster/database:ro
      - files-secret:/run/muster/files:ro
      - ${MUSTER_SCRIPTS:-scripts}:/scripts:ro

  janitor:
    <<: *service
    command: [serve, janitor]
    environment:
      <<: *environment
      MUSTER_ENV_FILES: /run/muster/services/env:/run/muster/database/env:/run/muster/files/env
    volumes:
      - services-secret:/run/muster/services:ro
      - database-secret:/run/muster/database:ro
      - files-secret:/run/muster/files:ro

  worker:
    profiles: [workers]
    image: ${WORKER_IMAGE:-boinc/client:base-ubuntu}
    restart: unless-stopped
    init: true
    user: "65534"
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    entrypoint: [sh, -c, "mkdir -p /var/tmp/boinc && cd /var/tmp/boinc && exec sh /worker.sh"]
    environment:
      MUSTER_URL: ${MUSTER_URL:-http://127.0.0.1:8400/}
      WORKER_GATEWAY: gateway:8400
      WORKER_CORES: ${WORKER_CORES:-1}
    volumes: ["./helm/muster/files/worker.sh:/worker.sh:ro"]
    networks: [workers]
    stop_grace_period: 70s
    deploy: {replicas: 2}
    depends_on:
      gateway: {condition: service_healthy}

networks:
  # Workers run submitters' programs, so they can reach only the gateway.
  workers:
    internal: ${WORKERS_ISOLATED:-true}

volumes:
  postgres:
  redis:
  s3:
  scripts:
  database-secret:
  cache-secret:
  files-secret:
  services-secret:
  uploads-secret:
  operator-secret:
