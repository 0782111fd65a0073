# A server, two workers and PostgreSQL. docs/operations.md says how to start it.
name: warmstart

x-warmstart: &warmstart
  build: .
  restart: unless-stopped
  stop_grace_period: 30s
  depends_on:
    database:
      condition: service_healthy
  volumes:
    - ${WARMSTART_DATA:?set it to the folder that holds the checkpoints}:/data

x-settings: &settings
  WARMSTART_DATABASE: postgresql://warmstart@database/warmstart
  PGPASSWORD: ${POSTGRES_PASSWORD:?set it to a password for the database}
  # For the server, this is the largest max_memory that it accepts.
  WARMSTART_MEMORY: 4GiB

services:
  server:
    <<: *warmstart
    command: [serve, --workers, "0"]
    environment:
      <<: *settings
      WARMSTART_TOKEN: ${WARMSTART_TOKEN:?set it to a long secret}
    ports:
      - 127.0.0.1:8000:8000

  worker:
    <<: *warmstart
    command: [worker, --workers, "2"]
    environment: *settings
    healthcheck:
      disable: true
    mem_limit: 5g
    deploy:
      replicas: 2

  database:
    image: postgres:18
    restart: unless-stopped
    environment:
      POSTGRES_USER: warmstart
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it to a password for the database}
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, warmstart]
      interval: 2s
      retries: 30
    volumes:
      - database:/var/lib/postgresql

volumes:
  database:
