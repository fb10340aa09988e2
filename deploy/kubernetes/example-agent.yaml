# A pattern for your agents; kustomization.yaml does not apply it. The agent connects with
#   Agent.connect("broker.broker.svc:7444", "/var/run/broker")
apiVersion: v1
kind: ServiceAccount
metadata: {name: orchestrator, namespace: agents}
automountServiceAccountToken: false
---
apiVersion: v1
kind: Pod
metadata: {name: orchestrator, namespace: agents}
spec:
  serviceAccountName: orchestrator
  securityContext:
    runAsNonRoot: true
    runAsUser: 10001
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: agent
      image: registry.acme.example/orchestrator:1
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: broker, mountPath: /var/run/broker, readOnly: true}
  volumes:
    - name: broker
      projected:
        sources:
          - serviceAccountToken: {audience: broker, expirationSeconds: 600, path: token}
          - configMap:
              name: broker-ca
              items: [{key: ca.pem, path: ca.crt}]
