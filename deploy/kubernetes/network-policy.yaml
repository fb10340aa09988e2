# Whatever is not listed is dropped. Namespaces opt in by label.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: broker
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: broker}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {trust-broker/client: "true"}
      ports: [{port: 7444}, {port: 7445}]
  egress:
    - to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: kube-system}
      ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    # PostgreSQL and the trace collector. For a database outside the cluster, add an ipBlock.
    - to:
        - namespaceSelector:
            matchLabels: {trust-broker/backend: "true"}
      ports: [{port: 5432}, {port: 4318}]
    # Identity providers, vendors' agents and webhooks: public addresses only.
    - to:
        - ipBlock:
            cidr: 0.0.0.0/0
            except: [10.0.0.0/8, 100.64.0.0/10, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16]
      ports: [{port: 443}]
