# A lake to try Icewright on. The password is that of every service: eight or more letters and digits.
#   LAKE_PASSWORD=… docker compose --file docker/compose.yaml up --wait
#   psql -h 127.0.0.1 -p 5433 -U admin -d lake
# With "--profile cluster" before "up", a scheduler and two executors start too:
#   CALL system.create_resource_group('cluster', cluster_url => 'df://scheduler:50050');
#   SET icewright.resource_group = cluster;
# The catalog has no login, so every port is published on loopback only.
name: icewright

services:
  icewright:
    build:
      context: ..
      dockerfile: docker/Dockerfile
    environment:
      LAKE_PASSWORD: ${LAKE_PASSWORD:?}
      ICEWRIGHT_ADMIN_PASSWORD: ${LAKE_PASSWORD:?}
      ICEWRIGHT_CLUSTER_SECRET: ${LAKE_PASSWORD:?}
    volumes:
      - ./compose.toml:/etc/icewright/icewright.toml:ro
    ports:
      - 127.0.0.1:5433:5433
      - 127.0.0.1:9464:9464
    depends_on:
      postgres:
        condition: service_healthy
      catalog:
        condition: service_healthy

  # Its calls are not encrypted, so it publishes no port.
  scheduler:
    profiles:
      - cluster
    build:
      context: ..
      dockerfile: docker/Dockerfile
    command: scheduler --listen 0.0.0.0:50050
    environment:
      ICEWRIGHT_CLUSTER_SECRET: ${LAKE_PASSWORD:?}
    healthcheck:
      test: curl --silent --output /dev/null http://127.0.0.1:50050
      interval: 2s

  executor:
    profiles:
      - cluster
    build:
      context: ..
      dockerfile: docker/Dockerfile
    command: executor --scheduler df://scheduler:50050 --listen 0.0.0.0:50051 --config /etc/icewright/icewright.toml
    scale: 2
    restart: on-failure
    environment:
      ICEWRIGHT_CLUSTER_SECRET: ${LAKE_PASSWORD:?}
      LAKE_PASSWORD: ${LAKE_PASSWORD:?}
    volumes:
      - ./compose.toml:/etc/icewright/icewright.toml:ro
    healthcheck:
      disable: true
    depends_on:
      scheduler:
        condition: service_healthy

  # Icewright's users, policies and history.
  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: icewright
      POSTGRES_PASSWORD: ${LAKE_PASSWORD:?}
      POSTGRES_DB: icewright
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: pg_isready --host 127.0.0.1 --username icewright
      interval: 2s
      retries: 30

  minio:
    image: minio/minio:RELEASE.2025-01-20T14-49-07Z
    # On a single drive, a folder is a bucket.
    entrypoint: sh -c "mkdir -p /data/lake && exec minio server /data"
    environment:
      MINIO_ROOT_USER: icewright
      MINIO_ROOT_PASSWORD: ${LAKE_PASSWORD:?}
    volumes:
      - minio:/data
    ports:
      - 127.0.0.1:9000:9000

  # Apache's REST catalog. Its image has its own health check, and no database driver but SQLite's.
  catalog:
    image: apache/iceberg-rest-fixture:1.11.0
    environment:
      CATALOG_URI: jdbc:sqlite:/home/iceberg/catalog.db?busy_timeout=30000
      CATALOG_WAREHOUSE: s3://lake/warehouse
      CATALOG_IO__IMPL: org.apache.iceberg.aws.s3.S3FileIO
      CATALOG_CLIENT_REGION: us-east-1
      CATALOG_S3_ENDPOINT: http://minio:9000
      CATALOG_S3_PATH__STYLE__ACCESS: "true"
      CATALOG_S3_ACCESS__KEY__ID: icewright
      CATALOG_S3_SECRET__ACCESS__KEY: ${LAKE_PASSWORD:?}
    volumes:
      - catalog:/home/iceberg
    ports:
      - 127.0.0.1:8181:8181
    depends_on:
      - minio

volumes:
  postgres:
  minio:
  catalog:
