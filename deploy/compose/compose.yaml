# Two brokers, PostgreSQL and a trace viewer on one machine. See docs/deploy.md.
name: trust-broker

x-broker: &broker
  image: a2a-trust-broker:0.4.0
  pull_policy: never
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 60s
  networks: [default, database]
  depends_on:
    postgres: {condition: service_healthy}
  environment:
    PGHOST: postgres
    PGSSLMODE: disable  # the network is Compose's own, on one machine
    PGUSER: broker
    PGPASSWORD: ${POSTGRES_PASSWORD:?Put POSTGRES_PASSWORD in .env}
    OTEL_EXPORTER_OTLP_ENDPOINT: http://jaeger:4318
  volumes:
    - state:/var/lib/broker  # the keys: whichever broker starts first makes them
    - ./broker.yaml:/var/lib/broker/broker.yaml:ro
    - ./policy:/etc/broker:ro  # a folder, since a mounted file does not follow an editor's save
  healthcheck:
    test:
      - CMD
      - python
      - -c
      - >-
        import http.client, ssl, sys;
        trust = ssl.create_default_context(cafile="/var/lib/broker/tls/ca.pem");
        broker = http.client.HTTPSConnection("localhost:7445", timeout=3, context=trust);
        broker.request("GET", "/healthz");
        sys.exit(broker.getresponse().status != 200)
    interval: 10s
    start_period: 30s

services:
  broker-1:
    <<: *broker
    ports: ["127.0.0.1:7443-7445:7443-7445"]

  broker-2:
    <<: *broker
    ports: ["127.0.0.1:8443-8445:7443-7445"]

  postgres:
    image: postgres:15
    restart: unless-stopped
    networks: [database]
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Put POSTGRES_PASSWORD in .env}
    volumes:
      - database:/var/lib/postgresql/data
      - ./database.sql:/docker-entrypoint-initdb.d/database.sql:ro
    healthcheck:
      # Over TCP: while it sets itself up, the server answers on its socket only.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=broker]
      interval: 2s
      retries: 30

  jaeger:
    image: jaegertracing/all-in-one:1.62.0
    restart: unless-stopped
    environment:
      MEMORY_MAX_TRACES: "20000"
    ports: ["127.0.0.1:16686:16686"]

networks:
  database: {internal: true}

volumes:
  state:
  database:
