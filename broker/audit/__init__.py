"""The audit log: reading it, sealing it, and proving to somebody else what it holds."""
