"""The A2A edge: the gateway's bindings, and what agents built on a2a-sdk plug in (`client` and `server`)."""
