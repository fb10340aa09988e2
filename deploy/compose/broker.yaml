policy: /etc/broker/policy.yaml
store: postgresql:///broker  # the host, user and password come from PGHOST, PGUSER and PGPASSWORD
listen:
  mtls: 0.0.0.0:7443
  tokens: 0.0.0.0:7444
  http: 0.0.0.0:7445
public:
  url: https://localhost:7445
  grpc: localhost:7444
tls:
  server_names: [localhost, 127.0.0.1, broker-1, broker-2]
