store: postgresql://  # all of it comes from the Secret broker-database
listen:
  mtls: null  # agents bring service-account tokens. For SPIRE, see docs/deploy.md
  tokens: 0.0.0.0:7444
  http: 0.0.0.0:7445
public:
  url: https://broker.broker.svc:7445
  grpc: broker.broker.svc:7444
tls:
  server_names: [broker.broker.svc, broker.broker.svc.cluster.local, localhost]
issuers:
  local: [users, people]  # until your identity provider is listed here: see docs/identity.md
  workloads:
    - issuer: https://kubernetes.default.svc.cluster.local
      audience: broker
      jwks_file: cluster/keys.json
