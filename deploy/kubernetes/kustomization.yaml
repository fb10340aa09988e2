apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: broker
resources: [deployment.yaml, service.yaml, network-policy.yaml]
images:
  - {name: a2a-trust-broker, newName: registry.acme.example/a2a-trust-broker, newTag: 0.4.0}
configMapGenerator:
  - name: broker-config
    files: [config/broker.yaml, config/policy.yaml]
# One name for all versions: every pod then gets the new policy, and no restart can bring an old one back.
generatorOptions: {disableNameSuffixHash: true}
