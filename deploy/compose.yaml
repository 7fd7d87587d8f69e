# The whole stack on one machine. `deploy/up` makes the secrets and starts it.
name: orch

x-orch: &orch
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: [no-new-privileges=true]

x-worker: &worker
  <<: *orch
  networks: [builds]
  stop_grace_period: 1h  # SIGTERM drains it
  depends_on:
    coordinator: {condition: service_healthy}
  environment:
    ORCH_COORDINATOR: coordinator:7420
    ORCH_TOKEN: ${ORCH_TOKEN:?run deploy/up}

x-redis: &redis
  image: docker.io/library/redis:7.4-alpine
  restart: unless-stopped
  networks: [stores]
  healthcheck:
    test: [CMD-SHELL, redis-cli ping | grep -q PONG]
    interval: 5s

services:
  broker:
    <<: *redis
    command: [--requirepass, "${BROKER_PASSWORD:?run deploy/up}", --save, "", --maxmemory-policy, noeviction]
    environment:
      REDISCLI_AUTH: ${BROKER_PASSWORD}

  cache:
    <<: *redis
    command:
      - --requirepass
      - ${CACHE_PASSWORD:?run deploy/up}
      - --maxmemory
      - ${CACHE_SIZE:-4G}b
      - --maxmemory-policy
      - allkeys-lru
    environment:
      REDISCLI_AUTH: ${CACHE_PASSWORD}
    volumes: ["cache:/data"]

  coordinator:
    <<: *orch
    image: orch-coordinator
    build: {context: .., target: coordinator, args: [PACKAGES]}
    depends_on:
      broker: {condition: service_healthy}
      cache: {condition: service_healthy}
    environment:
      ORCH_TOKEN: ${ORCH_TOKEN}
      ORCH_BROKER: redis://:${BROKER_PASSWORD}@broker
      ORCH_CACHE: redis://:${CACHE_PASSWORD}@cache
      ORCH_CACHE_SIZE: ${CACHE_SIZE:-4G}
    networks: [builds, stores, monitoring]
    ports: ["7420:7420"]
    volumes: ["coordinator:/var/lib/orch"]

  worker-cpu:
    <<: *worker
    image: orch-worker-cpu
    build: {context: .., target: worker-cpu, args: [PACKAGES]}

  worker-cuda:
    <<: *worker
    image: orch-worker-cuda
    build: {context: .., target: worker-cuda, args: [PACKAGES]}

  prometheus:
    image: docker.io/prom/prometheus:v3.5.0
    restart: unless-stopped
    networks: [monitoring]
    volumes: ["./prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]

  grafana:
    image: docker.io/grafana/grafana:11.6.0
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?run deploy/up}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/cluster.json
    networks: [monitoring]
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana

networks:
  builds:
  monitoring:
  stores: {internal: true}

volumes:
  cache:
  coordinator:
  grafana:
  prometheus:
