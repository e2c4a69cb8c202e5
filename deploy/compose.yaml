# A whole service on one machine, with generated traffic. Every port is on loopback.
#   echo "LABEL_TOKEN=$(openssl rand -hex 16)" > deploy/.env
#   docker compose -f deploy/compose.yaml up --build
name: stream-alp

x-stream-alp: &stream-alp
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  environment: &connection
    STREAM_ALP_BOOTSTRAP: kafka:9092
    STREAM_ALP_APP: inbox
  depends_on:
    init:
      condition: service_completed_successfully
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  kafka:
    image: apache/kafka:4.2.2
    ports: ["127.0.0.1:19092:19092"]
    environment:
      CLUSTER_ID: jRe7i5JHSyaqP7CtdbU-nQ
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: STACK
      KAFKA_LISTENERS: STACK://:9092,HOST://:19092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: STACK://kafka:9092,HOST://127.0.0.1:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: STACK:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "localhost:9092", --list]
      interval: 10s
      timeout: 20s
      retries: 12
    restart: unless-stopped

  init:
    <<: *stream-alp
    command: [init, --if-missing, --classes, "ham,spam", --labels-per-hour, "1200"]
    depends_on:
      kafka:
        condition: service_healthy
    restart: on-failure

  worker:
    <<: *stream-alp
    command: [run, --metrics-host, 0.0.0.0, --metrics-port, "9464"]
    deploy:
      replicas: 2
    stop_grace_period: 30s
    healthcheck: &readiness
      test:
        - CMD
        - python
        - -c
        - from urllib.request import urlopen; urlopen("http://127.0.0.1:9464/readyz")
      interval: 10s
      start_period: 5m

  label:
    <<: *stream-alp
    environment:
      <<: *connection
      LABEL_TOKEN: ${LABEL_TOKEN:?put LABEL_TOKEN in deploy/.env, as the top of compose.yaml shows}
      OWNER_TOKEN: ${OWNER_TOKEN:-}
    entrypoint: [sh, -ec]
    command:
      - |
        printf 'you = "%s"\n' "$$LABEL_TOKEN" > /tmp/tokens.toml
        [ -z "$$OWNER_TOKEN" ] || printf '[owners]\nowner = "%s"\n' "$$OWNER_TOKEN" >> /tmp/tokens.toml
        exec stream-alp label --host 0.0.0.0 --port 8077 --tokens /tmp/tokens.toml
    ports: ["127.0.0.1:8077:8077"]

  serve:
    <<: *stream-alp
    environment:
      <<: *connection
      SERVE_TOKEN: ${SERVE_TOKEN:-${LABEL_TOKEN}}
    entrypoint: [sh, -ec]
    command:
      - |
        printf 'web = "%s"\n' "$$SERVE_TOKEN" > /tmp/tokens.toml
        exec stream-alp serve --host 0.0.0.0 --port 8078 --tokens /tmp/tokens.toml --metrics-host 0.0.0.0 --metrics-port 9464
    ports: ["127.0.0.1:8078:8078"]
    stop_grace_period: 60s
    healthcheck: *readiness

  # Demo traffic: 20 generated messages a second, for about seven hours.
  traffic:
    <<: *stream-alp
    entrypoint: [sh, -ec]
    command:
      - stream-alp generate --seed 0 --events 500000 --rate 20 | stream-alp send -
    init: true
    restart: "no"

  # Knows that stream's labels. It waits half a minute, so that you can answer first.
  oracle:
    <<: *stream-alp
    entrypoint: [sh, -ec]
    command:
      - |
        stream-alp generate --seed 0 --events 500000 > labelled.jsonl
        exec stream-alp oracle labelled.jsonl --teacher simulated --delay 30

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    restart: unless-stopped

  grafana:
    image: grafana/grafana:11.6.0
    ports: ["127.0.0.1:3000:3000"]
    # Anyone on this machine can look, and nobody can log in to change anything.
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/stream-alp.json
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
    depends_on: [prometheus]
    restart: unless-stopped

volumes:
  kafka:
  prometheus:
