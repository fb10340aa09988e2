"""A developer's shell may name a real broker, database, collector or model. Whatever a test starts inherits that."""

import os

_OUTSIDE = ("BROKER_", "PG", "OTEL_", "LANGSMITH_", "LANGCHAIN_", "EXAMPLE_MODEL")
_OURS = "BROKER_TEST_"


def forget_outside_servers():
    for name in list(os.environ):
        if name.startswith(_OUTSIDE) and not name.startswith(_OURS):
            del os.environ[name]
