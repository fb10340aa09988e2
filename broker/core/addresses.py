"""Email addresses, URLs and paths. Only spellings that every consumer reads alike are accepted."""

import posixpath
import re
from collections.abc import Iterable

MAX_EMAIL_LENGTH = 512
MAX_PATH_LENGTH = 4096

_LABEL = r"[A-Za-z0-9_][A-Za-z0-9_-]{0,62}+"
_DOMAIN = rf"{_LABEL}(?:\.{_LABEL}){{0,126}}+"
# No quoted local part, and none of % ! | ? or a leading - or /: mail software reads those as a route, a command,
# an encoded word, an option or a file.
_ATOM = r"[A-Za-z0-9_+'=&#~*^/$-]++"
_ADDRESS = re.compile(rf"(?![-/])({_ATOM}(?:\.{_ATOM})*+)@({_DOMAIN})")
_WITH_NAME = re.compile(r'(?:"[^"\\]*+" *+|[^"\\<>@,;:]*+)<([^<>]++)>')
_URL = re.compile(rf"(?ai:https)://({_DOMAIN}|\[[0-9A-Fa-f:.]++\])(?::([1-9][0-9]{{0,4}}))?([/?#].*+|)")
# What some tools expand or decode: a home folder, a URL or drive, a backslash, an escaped dot or separator.
_AMBIGUOUS_PATH = re.compile(r"^~|^[a-z][a-z0-9+.-]*+:/|\\|%(?:2e|2f|5c|00)", re.IGNORECASE)
# Python calls these unprintable, yet they are in everyday file names, such as those of macOS's screenshots.
_WIDE_SPACES = dict.fromkeys((0xA0, *range(0x2000, 0x200B), 0x202F, 0x205F, 0x3000), " ")


def parse_email(text: str) -> str | None:
    """The bare address with its domain in lower case, if `text` is exactly one address, with or without a name."""
    if len(text) > MAX_EMAIL_LENGTH or not text.isprintable():
        return None
    text = text.strip(" ")
    if named := _WITH_NAME.fullmatch(text):
        text = named[1]
    address = _ADDRESS.fullmatch(text)
    return f"{address[1]}@{address[2].lower()}" if address else None


def url_host(text: str) -> str | None:
    """The host in lower case, as host:port unless the port is 443, if `text` is a clean https URL."""
    url = _URL.fullmatch(text)
    if not url or not is_clean_page(url[3]):
        return None
    host, port = url[1].lower(), int(url[2] or 443)
    if port > 65535:
        return None
    return host if port == 443 else f"{host}:{port}"


def is_clean_page(text: str) -> bool:
    """Whether it may follow the host of a URL."""
    return text.isprintable() and " " not in text and "\\" not in text


def host_matches(host: str, patterns: Iterable[str]) -> bool:
    """Exact, except that `*.example.com` matches every name below example.com. Both sides are in lower case.

    `host` may itself be a pattern: it then matches if all of its hosts do.
    """
    return any(host == pattern or (pattern.startswith("*.") and host.endswith(pattern[1:])) for pattern in patterns)


def absolute_path(text: str, root: str) -> str | None:
    """`text` as a normalised absolute path. A relative one starts at `root`, and may not climb above it."""
    if not text.strip() or len(text) > MAX_PATH_LENGTH or _AMBIGUOUS_PATH.search(text):
        return None
    if not (text.isprintable() or text.translate(_WIDE_SPACES).isprintable()):
        return None
    path = posixpath.normpath(text)
    if path == ".." or path.startswith("../"):
        return None
    return path if path.startswith("/") else posixpath.normpath(posixpath.join(root, path))


def is_under(path: str, root: str) -> bool:
    """Both are normalised and absolute. A folder counts as under itself."""
    return path == root or path.startswith(root.rstrip("/") + "/")
