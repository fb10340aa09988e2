"""Agent Cards: reading, verifying and signing. Only the payload that a registered key signed is ever trusted."""
