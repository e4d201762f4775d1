# The demo on a small cluster:  docker compose -f docker/compose.yaml run --rm --build job demo
name: prefspark

x-spark: &spark
  image: prefspark
  build: { context: .., dockerfile: docker/Dockerfile, target: spark }
  pull_policy: build
  init: true
  volumes: [data:/data]

x-health: &health
  test: [CMD, /opt/prefspark/docker/entrypoint.sh, health]
  interval: 5s
  timeout: 10s
  retries: 24

services:
  master:
    <<: *spark
    command: [master]
    ports: ["127.0.0.1:8080:8080"]
    healthcheck: *health

  worker:
    <<: *spark
    command: [worker]
    environment:
      SPARK_WORKER_CORES: ${WORKER_CORES:-1}
      SPARK_WORKER_MEMORY: ${WORKER_MEMORY:-2g}
    deploy: { replicas: "${WORKERS:-2}" }
    depends_on:
      master: { condition: service_healthy }
    healthcheck: *health

  job:
    <<: *spark
    profiles: [job]
    command: [demo]
    depends_on:
      worker: { condition: service_healthy }

  airflow:
    image: prefspark-airflow
    build: { context: .., dockerfile: docker/Dockerfile, target: airflow }
    profiles: [airflow]
    init: true
    volumes: [data:/data]
    ports: ["127.0.0.1:8081:8080"]
    environment:
      AIRFLOW_CONN_SPARK_DEFAULT: '{"conn_type": "spark", "host": "spark://master", "port": 7077}'
      PREFSPARK_CONFIG: ${PREFSPARK_CONFIG:-/opt/prefspark/conf/docker.toml}
    depends_on:
      worker: { condition: service_healthy }

volumes:
  data:
