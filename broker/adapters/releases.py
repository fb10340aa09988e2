"""Frameworks change fast, and a hook that is no longer called says nothing. So an adapter checks what it relies on."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import metadata
from typing import Any

from broker.extras import MissingExtra, needing


class Framework:
    def __init__(self, extra: str, tested: Mapping[str, str]) -> None:
        """`tested` gives a release of each of its packages that is known to work."""
        self._extra = extra
        self.tested = tested

    @contextmanager
    def importing(self) -> Iterator[None]:
        try:
            with needing(self._extra, "genai_prices"):
                yield
        except MissingExtra as error:
            if isinstance(error.__cause__, MissingExtra):  # from `require`
                raise error.__cause__ from None
            if all(map(_version, [*self.tested, "genai-prices"])):
                raise self.unsupported(str(error.__cause__)) from error.__cause__
            raise

    def require(self, names: Mapping[Any, str]) -> None:
        """Each class or module must have the names beside it, which spaces separate."""
        missing = [
            f"{owner.__name__}.{name}" for owner in names for name in names[owner].split() if not _has(owner, name)
        ]
        if missing:
            raise self.unsupported(f"it has no {', '.join(missing)}")

    def unsupported(self, why: str) -> MissingExtra:
        found = " and ".join(f"{package} {_version(package)}" for package in self.tested)
        pins = " ".join(f"'{package}=={version}.*'" for package, version in self.tested.items())
        advice = f"Upgrade the broker, or use a release that it knows: pip install {pins}"
        return MissingExtra(f"the broker cannot gate {found}: {why}. {advice}")


def _has(owner: Any, name: str) -> bool:
    """An instance's attributes are found as fields of a dataclass or a Pydantic model, or in `__init__`."""
    fields = [getattr(owner, each, ()) for each in ("__dataclass_fields__", "__pydantic_fields__")]
    code = getattr(inspect.unwrap(owner.__init__), "__code__", None)
    return hasattr(owner, name) or any(name in names for names in (*fields, code.co_names if code else ()))


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return ""


OPENAI = Framework("openai", {"openai-agents": "0.30"})
LANGGRAPH = Framework("langgraph", {"langchain": "1.7", "langgraph": "1.3"})
PYDANTIC_AI = Framework("pydantic-ai", {"pydantic-ai-slim": "2.85"})
ADK = Framework("adk", {"google-adk": "2.17"})
