"""What every fuzz target has in common."""

from contextlib import ExitStack


def filled(value, secrets):
    """A header's value, with real credentials in place of their names."""
    for name, secret in secrets.items():
        value = value.replace(name, secret)
    return value.encode()


class Unusable(Exception):
    """The input was turned down without an exception, or could not be put to the parser."""


class Target(ExitStack):
    """A subclass gives `seeds`, which are accepted, the documented `errors`, and `read`."""

    seeds: list[bytes]
    errors: tuple[type[Exception], ...] = ()

    def __init__(self, folder):
        super().__init__()
        self.folder = folder

    def accepts(self, data):
        return self.survives(lambda: self.read(data))

    def survives(self, work):
        try:
            work()
        except Unusable:
            return False
        except self.errors as error:
            assert str(error).encode(), "an error needs a message that can be printed"
            return False
        return True
