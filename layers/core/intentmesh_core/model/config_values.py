"""The checked field types of mesh.yaml. No message repeats a value, which could be a secret."""

import re
from collections.abc import Sequence
from ipaddress import ip_network
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, FailFast, Field
from pydantic_core import PydanticCustomError

from intentmesh_core.model import limits
from intentmesh_core.model.digests import token_digest

_DIGEST_OF_NOTHING = token_digest("")
_RANDOM = re.compile(
    r"(?<![A-Za-z0-9])(?=[A-Za-z]*[0-9])(?=[0-9]*[A-Za-z])[A-Za-z0-9]{8}|[A-Za-z]{25}"
)
_MESH_HEADERS = re.compile(
    r"content-length|transfer-encoding|connection|mcp-session-id|mcp-protocol-version"
    r"|x-idempotency-key|x-delegation-\w+|x-root-request-id",
    re.IGNORECASE,
)
_PASTED = re.compile(
    r"(?<![A-Za-z0-9])(?=(?:[A-Za-z]*[0-9]){2})(?=[0-9]*[A-Za-z])[A-Za-z0-9]{16}"
    r"|[A-Za-z]{30}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
)
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+")


def may_be_secret(text: str) -> bool:
    """Whether a name has a part that reads as random, and not as a word or a number."""
    return bool(_RANDOM.search(text))


def looks_pasted(name: str) -> bool:
    """Like `may_be_secret`, but sure enough to refuse: AUTH0TOKEN, a path and an ARN all pass."""
    return not name.startswith(("arn:", "/")) and bool(_PASTED.search(name) or _is_jumbled(name))


def _is_jumbled(name: str) -> bool:
    """Whether it falls into very short words of mixed case, as a token with - or _ in it does."""
    lengths = [len(word) for word in _WORD.findall(name)]
    return (
        20 <= sum(lengths) < 3 * len(lengths)
        and len(re.findall(r"[a-z][0-9]*[A-Z]", name)) >= 2
        and not re.search(r"(?<![A-Za-z0-9])[A-Za-z][a-z]{4,}(?![A-Za-z0-9])", name)
    )


def fault(message: str, *at: str | int) -> PydanticCustomError:
    """A validator's error. `at` leads from the value being checked to the part at fault."""
    return PydanticCustomError("config", "{message}", {"message": message, "at": at})


def _shaped(pattern: str, message: str) -> AfterValidator:
    def check(value: str) -> str:
        if not re.fullmatch(pattern, value):
            raise fault(message)
        return value

    return AfterValidator(check)


def listed(value: str | list[str] | None) -> list[str]:
    """The values of a field that takes one, or a list."""
    return [value] if isinstance(value, str) else value or []


def unique(*fields: str) -> AfterValidator:
    """No two entries of a list may share a value of any of these fields."""

    def check(entries: Sequence[Any]) -> Sequence[Any]:
        for field in fields:
            first: dict[str, int] = {}
            for place, entry in enumerate(entries):
                for value in listed(getattr(entry, field)):
                    if first.setdefault(value, place) != place:
                        owner = entries[first[value]].id
                        message = f"is already used by {owner!r}. Give each entry its own {field}"
                        raise fault(message, place, field)
        return entries

    return AfterValidator(check)


def url_problem(url: str) -> str | None:
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or not url.isprintable() or " " in url or "\\" in url:
        return "must be an http or https address, as in https://agent.example/run"
    if "@" in parts.netloc:
        return "must not hold a user name or password. Use `auth` with `token_env`"
    return None


def _url(url: str) -> str:
    if problem := url_problem(url):
        raise fault(problem)
    return url


def _origin(url: str) -> str:
    parts = urlsplit(url)
    if parts.path.strip("/") or parts.query or parts.fragment or "*" in url:
        raise fault("must be one origin with no path or wildcard, as in http://10.0.0.5:8000")
    return url


def _network(value: str) -> str:
    try:
        ip_network(value, strict=False)
    except ValueError:
        raise fault("must be an IP address or a network, as in 10.0.0.0/16") from None
    return value


def _digest(value: str) -> str:
    value = value.strip().lower()
    if not re.fullmatch(r"[0-9a-f]{64}", value):
        raise fault(
            "must be the 64 hex digits of a token's SHA-256, never the token itself. "
            "`intentmesh token` prints both"
        )
    if value == _DIGEST_OF_NOTHING:
        raise fault("is the digest of an empty token. Make one with `intentmesh token`")
    return value


def _digests(value: Any) -> str | list[str]:
    """Check each form by hand, since a union would report the faults of both."""
    if isinstance(value, str):
        return _digest(value)
    if not (isinstance(value, list) and value and all(isinstance(each, str) for each in value)):
        raise fault("must be a digest from `intentmesh token`, or a list of them")
    return list(map(_digest, value))


def _skill_id(value: str) -> str:
    if not value.isprintable() or value != value.strip():
        raise fault("must not hold line breaks or control characters, or start or end in a space")
    return value


def _header_text(text: str) -> str:
    if "${" in text:
        raise fault("holds ${...}, which is not expanded. Name the variable under `headers_from`")
    return text


def _extra_header(name: str) -> str:
    if _MESH_HEADERS.fullmatch(name):
        raise fault("is a header that the mesh sets itself. Remove it")
    return name


# Agent ids travel in headers, paths and storage keys.
AgentId = Annotated[
    str,
    Field(max_length=128),
    _shaped(
        r"[A-Za-z0-9][A-Za-z0-9._:@-]*",
        "must start with a letter or digit, and hold only letters, digits and . _ : @ -",
    ),
]
SkillId = Annotated[str, Field(min_length=1, max_length=limits.ID_CHARS), AfterValidator(_skill_id)]
Weight = Annotated[float, Field(ge=0, le=10**6, allow_inf_nan=False)]
Text = Annotated[str, Field(max_length=limits.TEXT_CHARS)]
Texts = Annotated[list[Text], FailFast()]
Url = Annotated[str, Field(max_length=2048), AfterValidator(_url)]
Origin = Annotated[Url, AfterValidator(_origin)]
Network = Annotated[str, AfterValidator(_network)]
Digests = Annotated[str | list[str], BeforeValidator(_digests)]
Scope = Annotated[str, _shaped(r"[!#-\[\]-~]+", "must be one OAuth scope, with no space or quote")]
ClaimText = Annotated[str, Field(max_length=1024), _shaped(r".*\S.*", "must not be blank")]
EnvName = Annotated[
    str,
    _shaped(
        r"[A-Za-z_][A-Za-z0-9_]{0,127}",
        "must be the name of an environment variable, as in TRANSLATOR_TOKEN, never the secret",
    ),
]
FilePath = Annotated[
    str,
    _shaped(
        r"(/|[A-Za-z]:\\)[^\0\n]{1,1024}", "must be a file's full path, as in /run/secrets/token"
    ),
]
Certificates = Annotated[
    Text,
    _shaped(
        # OpenSSL and CA bundles put lines of description between the certificates.
        r"(?as)(?!.*PRIVATE KEY)(?=.*-----BEGIN CERTIFICATE-----)[\s!-~]+",
        "must be certificates in PEM form, and never a private key",
    ),
]
HeaderName = Annotated[str, _shaped(r"[A-Za-z0-9_-]{1,128}", "must be a header's name")]
ExtraHeaderName = Annotated[HeaderName, AfterValidator(_extra_header)]
HeaderText = Annotated[
    str,
    _shaped(r"[ -~]{0,8192}", "must be one line of ASCII text"),
    AfterValidator(_header_text),
]
# A word of a command line, or a value in its environment.
Argument = Annotated[Text, _shaped(r"[^\x00]*", "must not hold a null character")]
VariableName = Annotated[str, _shaped(r"[^=\x00]{1,256}", "must be a variable's name")]
RoleArn = Annotated[
    str,
    _shaped(
        r"arn:[a-z-]+:(iam|sts)::[0-9]{12}:\S+",
        "must be an IAM ARN, as in arn:aws:iam::123456789012:role/planner",
    ),
]
