# A node with PostgreSQL and Orthanc. docs/operations.md has the steps before `docker compose up`.
services:
  node:
    image: retigon-node
    build: { context: .., dockerfile: deploy/Dockerfile }
    restart: unless-stopped
    stop_grace_period: 40s
    init: true
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    tmpfs: [/tmp]
    depends_on:
      database: { condition: service_healthy }
    environment:
      RETIGON_DATABASE_URL: postgresql://retigon@database/retigon
      PGPASSWORD: ${DATABASE_PASSWORD:?set DATABASE_PASSWORD}
      TZ: ${TZ:?set TZ to the clinic's time zone, such as Europe/Lisbon}
      RETIGON_LISTENER__HOST: 0.0.0.0
      RETIGON_WEB: '{"host": "0.0.0.0", "tls": {"certificate": "/tls/web.pem", "key": "/tls/web.key"}}'
      RETIGON_SENDERS: '[{"ae_title": "PACS", "host": "orthanc"}, {"ae_title": "*", "host": "${CAMERAS:?set CAMERAS to an address or a CIDR range}"}]'
      RETIGON_DESTINATIONS: '[{"name": "pacs", "ae_title": "PACS", "host": "orthanc", "port": 4242}]'
    ports: ["11112:11112", "8443:8080"]
    volumes: ["data:/var/lib/retigon", "cache:/var/cache/retigon", "./tls:/tls:ro"]

  database:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: retigon
      POSTGRES_PASSWORD: ${DATABASE_PASSWORD:?set DATABASE_PASSWORD}
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, retigon]
      interval: 5s
    volumes: ["database:/var/lib/postgresql/data"]

  orthanc:
    image: orthancteam/orthanc
    restart: unless-stopped
    environment:
      ORTHANC__DICOM_AET: PACS
      ORTHANC__REGISTERED_USERS: '{"admin": "${ORTHANC_PASSWORD:?set ORTHANC_PASSWORD}"}'
      ORTHANC__DICOM_MODALITIES: '{"retigon": ["RETIGON", "node", 11112]}'
    ports: ["127.0.0.1:8042:8042"]
    volumes: ["archive:/var/lib/orthanc/db"]

volumes: { data: {}, cache: {}, database: {}, archive: {} }
