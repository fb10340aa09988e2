"""A2A on the wire, with no I/O. Inside the broker every message is 1.x JSON, checked against the SDK's descriptors."""
