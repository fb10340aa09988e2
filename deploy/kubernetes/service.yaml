apiVersion: v1
kind: Service
metadata:
  name: broker
spec:
  selector: {app.kubernetes.io/name: broker}
  ports:
    - {name: tokens, port: 7444, targetPort: tokens}
    - {name: https, port: 7445, targetPort: https}
