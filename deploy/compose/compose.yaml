# PostgreSQL with a small table, and Siding mirroring it. docs/install.md says how to run it.
name: siding

services:
  db:
    image: postgres:18
    command: [postgres, -c, wal_level=logical, -c, max_slot_wal_keep_size=10GB]
    environment:
      POSTGRES_DB: rail
      POSTGRES_PASSWORD: ${DB_PASSWORD:?choose a password for the database}
    volumes:
      - db:/var/lib/postgresql
      - ./contacts.sql:/docker-entrypoint-initdb.d/contacts.sql:ro
    healthcheck:
      # Over TCP, which the server does not open while it runs contacts.sql.
      test: [CMD, pg_isready, -h, 127.0.0.1]
      interval: 2s
      retries: 30

  siding:
    build: ../..
    command: [up, --prepare]
    init: true
    restart: unless-stopped
    stop_grace_period: 5m
    depends_on:
      db: {condition: service_healthy}
    environment:
      DB_PASSWORD: ${DB_PASSWORD}
      CLIENT_TOKEN: ${CLIENT_TOKEN:?choose a token for the API and the proxy}
      ADMIN_TOKEN: ${ADMIN_TOKEN:?choose a token for the admin API}
    volumes:
      - siding:/var/lib/siding
      - ./siding.yaml:/var/lib/siding/siding.yaml:ro
    ports: ["127.0.0.1:8080:8080", "127.0.0.1:6380:6380", "127.0.0.1:8090:8090"]
    healthcheck:
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:8080/readyz"]
      interval: 5s
      start_period: 1m

volumes:
  db:
  siding:
