"""The files in an agent's credentials folder. The first three are named as in a Kubernetes TLS secret."""

CA = "ca.crt"
CERTIFICATE = "tls.crt"
KEY = "tls.key"
TOKEN = "token"
