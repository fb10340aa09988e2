"""Faults in what a person supplied. Refusals are in `broker.core.reasons`."""


class InputError(ValueError):
    """A file, setting or option that a person must fix. The message names the place and the cause."""
