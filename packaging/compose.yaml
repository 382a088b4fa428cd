# The server with PostgreSQL. Load the image, and then:
#   printf '%s\n' DIALHOME_URL=https://HOST:8443 "DATABASE_PASSWORD=$(openssl rand -hex 16)" >.env
#   docker compose up --detach
#   docker compose exec server dialhome nodes
name: dialhome

services:
  server:
    image: ${DIALHOME_IMAGE:-localhost/dialhome-server:0.2.0}
    environment:
      DIALHOME_URL: ${DIALHOME_URL:?set it to the address that nodes dial, such as https://192.0.2.1:8443}
      DIALHOME_DATABASE: postgres://dialhome:${DATABASE_PASSWORD:?set it to letters and digits}@database/dialhome
    ports: ["8443:8443"]
    # The keys. The database is of no use without them, so back up both volumes.
    volumes: ["server:/var/lib/dialhome-server"]
    # Podman does not read the one in an OCI image.
    healthcheck:
      test: [CMD, dialhome-server, health]
      interval: 10s
      timeout: 5s
      start_period: 60s
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    depends_on:
      database: { condition: service_healthy }
    restart: unless-stopped

  database:
    image: docker.io/library/postgres:17
    environment:
      POSTGRES_USER: dialhome
      POSTGRES_PASSWORD: ${DATABASE_PASSWORD}
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, since the first start has a passing server on the socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, dialhome]
      interval: 2s
      retries: 60
    restart: unless-stopped

volumes:
  server:
  database:
