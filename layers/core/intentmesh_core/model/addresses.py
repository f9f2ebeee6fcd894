"""Which addresses the mesh may call when an operator did not write them.

These rules read the URL alone. The HTTP client applies `is_public` again to the address that a name
resolves to, as it opens the socket.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from ipaddress import IPv4Address, ip_address, ip_network
from typing import NamedTuple
from urllib.parse import unquote, unquote_plus, urlsplit

from intentmesh_core.model.config_values import may_be_secret
from intentmesh_core.model.errors import MeshError, forbidden, invalid

_DEFAULT_PORTS = {"http": 80, "https": 443}
# Parsers disagree on these, so a URL that holds one could be checked as one host and reach another.
_AMBIGUOUS = re.compile(r"[\s\\]")
_ENDS_IN_NUMBER = re.compile(r"(^|\.)([0-9]+|0x[0-9a-f]*)$")
_PRIVATE_SUFFIXES = (".localhost", ".local", ".internal", ".home.arpa")
# Some hosts take their key in the query. A value counts as one by its length, or by its name.
_KEY_IN_QUERY = re.compile(
    r"(?<=[?&])([^&=#]*=(?=[^&#]{16})|[^&=#]*(?:key|token|secret|sig|code|pass|auth)[^&=#]*="
    r"|(?=[^&=#]{16,}(?:[&#]|$)))([^&#]{4,})",
    re.IGNORECASE,
)

_IPV6_UNICAST = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
# Some Python versions call parts of these global. The last is Azure's host address.
_SPECIAL = [
    ip_network(block)
    for block in ("192.0.0.0/24", "192.88.99.0/24", "2002::/16", "3fff::/20", "168.63.129.16/32")
]


class _Url(NamedTuple):
    origin: str
    host: str
    path: str
    has_user: bool


@lru_cache(maxsize=1024)
def _split(url: str) -> _Url:
    try:
        parts = urlsplit(url)
        scheme, host, port = parts.scheme, parts.hostname, parts.port
    except ValueError:
        host = None
    if not host or scheme not in _DEFAULT_PORTS or _AMBIGUOUS.search(url) or not url.isprintable():
        raise invalid("bad_url", "The address must be a full URL, as in https://agent.example/.")
    name = f"[{host}]" if ":" in host else host
    suffix = "" if port in (None, _DEFAULT_PORTS[scheme]) else f":{port}"
    return _Url(f"{scheme}://{name}{suffix}", host, parts.path or "/", "@" in parts.netloc)


def origin(url: str) -> str:
    """Scheme, host and port in one spelling. Raises `MeshError` unless it is an HTTP(S) URL."""
    return _split(url).origin


def is_listed(url: str, origins: Sequence[str]) -> bool:
    """Whether the URL has the origin of any entry."""
    wanted = _try_split(url)
    return wanted is not None and any(
        (entry := _try_split(listed)) and entry.origin == wanted.origin for listed in origins
    )


def is_public(address: str) -> bool:
    """Whether an IP address is on the internet. One that wraps an IPv4 address is judged by it."""
    try:
        ip = ip_address(address)
    except ValueError:
        return False
    if ip.version == 6:
        if ip.ipv4_mapped or ip in _NAT64:
            ip = IPv4Address(ip.packed[-4:])
        elif ip not in _IPV6_UNICAST:
            return False
    return ip.is_global and not ip.is_multicast and not any(ip in block for block in _SPECIAL)


def in_networks(address: str, networks: Sequence[str]) -> bool:
    """Whether an IP address is in any of the networks. An IPv4 address may be wrapped in IPv6."""
    try:
        ip = ip_address(address.removeprefix("::ffff:"))
    except ValueError:
        return False
    return any(ip in ip_network(network, strict=False) for network in networks)


def check_url(url: str, allow_origins: Sequence[str]) -> None:
    """Raise `MeshError` unless the URL is on the allow-list or can be public HTTPS."""
    parts = _split(url)
    if parts.has_user:
        raise invalid("bad_url", "The address must not hold a user name or password. Remove it.")
    if is_listed(url, allow_origins):
        return
    if not (parts.origin.startswith("https:") and can_be_public(parts.host.rstrip("."))):
        raise forbidden(
            "address_not_allowed",
            f"{parts.origin[:200]} is not a public HTTPS address. Use one, or ask an operator to "
            "add this origin to policy.allow_origins.",
        )


def within(url: str, prefixes: Sequence[str]) -> bool:
    """Whether the URL has the exact origin of a prefix, and a path at or below its path."""
    parts = _try_split(url)
    if parts is None or parts.has_user or _has_parent_segment(parts.path):
        return False
    return any(
        (prefix := _try_split(entry))
        and prefix.origin == parts.origin
        and f"{parts.path}/".startswith(f"{prefix.path.rstrip('/')}/")
        for entry in prefixes
    )


@lru_cache(maxsize=1024)
def keys_in(url: str) -> tuple[str, ...]:
    """Each part of the path or query that may be a key, as sent and as a server decodes it."""
    address, _, query = url.partition("?")
    keys = [key for _, key in _KEY_IN_QUERY.findall("?" + query)]
    keys += filter(_is_key, address.split("/")[3:])
    return tuple({form for key in keys for form in (key, unquote(key), unquote_plus(key))})


def without_keys(url: str) -> str:
    address, mark, query = url.partition("?")
    steps = address.split("/")
    steps[3:] = ["..." if _is_key(step) else step for step in steps[3:]]
    return "/".join(steps) + _KEY_IN_QUERY.sub(r"\1...", mark + query)


def _is_key(step: str) -> bool:
    """Whether a segment of a path looks like a secret, as in the address of a webhook."""
    return len(step) >= 12 and may_be_secret(step)


def _try_split(url: str) -> _Url | None:
    try:
        return _split(url)
    except MeshError:
        return None


def can_be_public(host: str) -> bool:
    # Resolvers read 2130706433, 127.1 and 0x7f.1 as addresses. `is_public` refuses those forms.
    if ":" in host or _ENDS_IN_NUMBER.search(host):
        return is_public(host)
    return "." in host and not host.endswith(_PRIVATE_SUFFIXES)


def _has_parent_segment(path: str) -> bool:
    """Whether a server, or one behind a proxy that decodes first, could read a `..` segment."""
    return ".." in re.split(r"[/\\;]", unquote(unquote(path)))


def address_under(url: str, path: str) -> str:
    """An address below a base address, which keeps its query."""
    base, mark, query = url.partition("?")
    return f"{base.rstrip('/')}/{path}{mark}{query}"
