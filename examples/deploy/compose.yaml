# Two gateways that count as one:
#   PEGEL_ADMIN_TOKEN=$(openssl rand -hex 32) UPSTREAM_URL=http://app:3000 docker compose up --build
x-gateway: &gateway
  build: ../..
  depends_on:
    valkey: { condition: service_healthy }
  environment:
    PEGEL_ADMIN_LISTEN: 0.0.0.0:8081
    PEGEL_ADMIN_TOKEN: ${PEGEL_ADMIN_TOKEN:?}
    UPSTREAM_URL: ${UPSTREAM_URL:?}
  volumes: [".:/etc/pegel:ro"]
  read_only: true
  restart: unless-stopped
  stop_grace_period: 40s

services:
  pegel-1:
    <<: *gateway
    ports: ["8080:8080", "127.0.0.1:8081:8081"]

  pegel-2:
    <<: *gateway
    ports: ["8090:8080"]

  valkey:
    image: valkey/valkey:8
    command: [valkey-server, --appendonly, "yes", --maxmemory-policy, noeviction]
    healthcheck: { test: [CMD, valkey-cli, ping], interval: 2s }
    volumes: ["valkey:/data"]
    restart: unless-stopped

volumes:
  valkey:
