"""Messages generated from protos/ by `make stubs`."""
