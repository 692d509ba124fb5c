# A whole farm on one host. It needs two passwords in .env; docs/operations.md says how to make them.

x-settings:
  - &database
    KERNELFARM_DATABASE_URL: postgresql://kernelfarm:${POSTGRES_PASSWORD:?set it in .env}@postgres:5432/kernelfarm
  - &broker
    KERNELFARM_BROKER_URL: redis://:${REDIS_PASSWORD:?set it in .env}@redis:6379/0

x-worker: &worker
  build: .
  init: true
  restart: unless-stopped
  # Time to finish the kernel that is running, and to report.
  stop_grace_period: 60s
  # The lock that keeps two users off one card is in the host's /dev/shm.
  ipc: host
  environment:
    <<: *broker
    KERNELFARM_URL: http://api:8000
    KERNELFARM_TOKEN_FILE: /run/kernelfarm/worker-token
  volumes:
    - token:/run/kernelfarm:ro
    - binaries:/var/lib/kernelfarm
  depends_on:
    api: {condition: service_healthy}
    token: {condition: service_completed_successfully}

services:
  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: kernelfarm
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, because the image's first start runs a temporary server on its socket alone.
      test: [CMD, pg_isready, --dbname, "postgresql://kernelfarm@127.0.0.1:5432/kernelfarm"]
      interval: 5s
      retries: 20

  # It carries only wake-ups, so it saves nothing.
  redis:
    image: redis:7
    restart: unless-stopped
    command: [redis-server, --port, "6379", --save, "", --requirepass, "${REDIS_PASSWORD:?set it in .env}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in .env}
    healthcheck:
      test: [CMD, redis-cli, -e, -p, "6379", ping]
      interval: 5s
      retries: 20

  migrate:
    build: .
    command: [kernelfarm, migrate]
    environment: *database
    depends_on:
      postgres: {condition: service_healthy}

  # Makes the token of this host's workers, once.
  token:
    build: .
    command:
      - sh
      - -c
      - test -s /run/kernelfarm/worker-token || kernelfarm token create compose --role worker > /run/kernelfarm/worker-token
    environment: *database
    volumes:
      - token:/run/kernelfarm
    depends_on:
      migrate: {condition: service_completed_successfully}

  api:
    build: .
    init: true
    restart: unless-stopped
    command: [kernelfarm, serve, --host, 0.0.0.0, --port, "8000"]
    environment:
      <<: [*database, *broker]
    ports:
      - 127.0.0.1:8000:8000
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:8000/healthz', timeout=4)"]
      interval: 5s
      retries: 20
    depends_on:
      migrate: {condition: service_completed_successfully}
      redis: {condition: service_healthy}

  # A device is known by its host's name, so each worker keeps one. Add --own-kernels to a worker's command to let
  # users run their own code on it; docs/security.md says what that means.
  worker-cpu:
    <<: *worker
    hostname: compose-cpu
    command: [kernelfarm, worker, --device, cpu]

  worker-nvidia:
    <<: *worker
    profiles: [nvidia]
    hostname: compose-nvidia
    command: [kernelfarm, worker, --device, gpu]
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu]}

  worker-amd:
    <<: *worker
    profiles: [amd]
    hostname: compose-amd
    build:
      context: .
      args: {BASE: "rocm/dev-ubuntu-24.04"}
    command: [kernelfarm, worker, --device, gpu]
    devices: [/dev/kfd, /dev/dri]
    group_add: ["${RENDER_GROUP_ID:-video}"]

  # Flower can shut workers down, so it asks for the user "flower" and Redis's password.
  flower:
    image: mher/flower:2.0
    profiles: [flower]
    restart: unless-stopped
    environment:
      CELERY_BROKER_URL: redis://:${REDIS_PASSWORD:?set it in .env}@redis:6379/0
      FLOWER_BASIC_AUTH: flower:${REDIS_PASSWORD:?set it in .env}
    ports:
      - 127.0.0.1:5555:5555
    depends_on:
      redis: {condition: service_healthy}

volumes:
  database:
  token:
  binaries:
