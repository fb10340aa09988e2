apiVersion: apps/v1
kind: Deployment
metadata:
  name: broker
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: broker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: broker}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: broker}
      containers:
        - name: broker
          image: a2a-trust-broker
          args: [serve]
          envFrom:
            - secretRef: {name: broker-database}
          ports:
            - {name: tokens, containerPort: 7444}
            - {name: https, containerPort: 7445}
          startupProbe:
            httpGet: {scheme: HTTPS, port: https, path: /healthz/live}
            periodSeconds: 2
            failureThreshold: 60
          # It does not look at the database: an outage there must not restart every broker.
          livenessProbe:
            httpGet: {scheme: HTTPS, port: https, path: /healthz/live}
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {scheme: HTTPS, port: https, path: /healthz}
            periodSeconds: 2
            timeoutSeconds: 2
          lifecycle:
            preStop:  # time for the Service to stop sending new connections here
              exec: {command: [sleep, "5"]}
          resources:
            requests: {cpu: "1", memory: 512Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: folder, mountPath: /var/lib/broker, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tmp
          emptyDir: {sizeLimit: 64Mi}
        - name: folder
          projected:
            defaultMode: 0440
            sources:
              - configMap:
                  name: broker-config
              - configMap:
                  name: broker-cluster
                  items: [{key: keys.json, path: cluster/keys.json}]
              - secret:
                  name: broker-keys  # the CA's own key stays outside the cluster
                  items:
                    - {key: audit.json, path: keys/audit.json}
                    - {key: cards.json, path: keys/cards.json}
                    - {key: grants.json, path: keys/grants.json}
                    - {key: issuer.json, path: keys/issuer.json}
                    - {key: secret, path: keys/secret}
                    - {key: metrics.token, path: keys/metrics.token}
                    - {key: server.pem, path: tls/server.pem}
                    - {key: ca.pem, path: tls/ca.pem}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: broker
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: broker}
