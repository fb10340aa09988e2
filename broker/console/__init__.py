"""The web console: pages over the same use cases as the RPCs. It runs no script, and loads nothing from elsewhere."""
