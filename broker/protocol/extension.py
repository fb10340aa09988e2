"""The names under which the broker's own data travels in A2A. docs/vendors.md describes the extension."""

URI = "urn:a2a-trust-broker:handoff:v1"

GRANT_HEADER = "Broker-Grant"
USER_HEADER = "Broker-User-Token"
TRACE_HEADER = "Broker-Trace-Id"
