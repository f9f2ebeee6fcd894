"""A mesh's address and a caller's token, as the server, the SDK and the commands read them."""

import re
from contextlib import suppress
from urllib.parse import urlsplit

DEFAULT_PORT = 8420
DEFAULT_URL = f"http://127.0.0.1:{DEFAULT_PORT}"
LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "::1")


def base_url(given: str | None) -> str:
    """The address that paths are added to, or `ValueError`. It may not hold a password."""
    url = (given or DEFAULT_URL).strip().rstrip("/")
    if url.isprintable() and re.fullmatch(r"(?i:https?)://[^ /@?#\\]+(/[^ ?#\\]*)?", url):
        with suppress(ValueError):
            parts = urlsplit(url)
            if (parts.hostname or "").encode("idna") and parts.port != 0 and parts.path.isascii():
                return url
    raise ValueError(f"The mesh's url must be an http or https address, as in {DEFAULT_URL}.")


def bearer(token: str) -> dict[str, str]:
    """The header for a token, if there is one, or `ValueError`."""
    token = token.strip()
    if not (token.isascii() and token.isprintable()):
        raise ValueError("The token holds a character that no token has. Copy it again.")
    return {"Authorization": f"Bearer {token}"} if token else {}


def proxy_for(url: str) -> str | None:
    """The proxy that the environment names for a mesh's address."""
    from urllib.request import getproxies, proxy_bypass

    parts = urlsplit(url)
    if parts.hostname in LOOPBACK_HOSTS or proxy_bypass(parts.netloc):
        return None
    proxy = getproxies().get(parts.scheme)
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy  # as curl reads it
