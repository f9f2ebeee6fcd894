"""Telling a secret from a plain setting, by its name or by its looks."""

import re
from collections.abc import Sequence
from itertools import pairwise
from urllib.parse import unquote

from intentmesh_core.model.addresses import keys_in
from intentmesh_core.model.config_values import looks_pasted

# These count anywhere in a name. The short ones count only as a word, or as the end of one.
_SECRET_NAME = re.compile(
    r"secret|passw|passphrase|credential|authorization|cookie|bearer|webhook|apikey|signature"
    r"|connection_?str|token(?!s|iz)|(key|keys|pass|pwd|auth|creds|jwt)(_|$)"
    r"|(^|_)(pat|pw|pin|dsn|sig|salt|tokens|session|session_id)($|_[0-9])"
)
_NAMES_A_PLACE = re.compile(r"(path|file|dir|folder|url|uri|endpoint|credentials)$")
_NAMES_A_CHOICE = re.compile(r"(^|_)(max|type|mode|method|timeout|ttl|limit|port|header|env)(_|$)")
_PATH = re.compile(r"(/|~/|\.\.?[/\\]|[A-Za-z]:[/\\])[^=?@\n]*")
_PAIR = re.compile(
    r"""(?<![\w.-])([\w.-]{1,64})\\?["']?\s?[:=]\s?\\?["']?(?=([^\s"',;&}]{1,99}))"""
)
_ASSIGNMENT = re.compile(r"(?<![\w.-])([\w.-]{1,64})=([^\s;&]+)")
_URL = re.compile(r"""https?://[^\s"']+""")
_PASSWORD_IN_URL = re.compile(r"://[^/\s:@]*:[^\s@]+@|https?://[^/\s@]+@|\w:[^\s@/]+@tcp\(")
_PASSWORD = re.compile(r"://[^/\s:@]*:([^\s/]+)@")
_PIECE = re.compile(r"""[^\s"',;:=@&?(){}\[\]]+""")
_AFTER_SCHEME = re.compile(r"""\b(?:Bearer|Basic) ([^\s"']+)""")
_SETTING = re.compile(r"(-{0,2}[\w.-]{1,64})=(.*)", re.DOTALL)
_TAKES_A_SECRET = re.compile(r"--(?!no-)[\w-]*(token|secret|password|api-?key)", re.IGNORECASE)
_TOKEN = re.compile(
    r"\b(sk|pk|rk|pat|gh[pousr]|glpat|github_pat|xox[a-z]|xapp|hf|ntn|tvly|lin_api)[-_][\w-]{8}"
    r"|\b(Bearer|Basic) \S|\beyJ[\w-]{8}|\bA[KS]IA[A-Z0-9]{12}|-----BEGIN"
)
_UUID = re.compile(r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
_RUN = re.compile(r"[A-Za-z0-9]{16,}")
_DIGEST = re.compile(r"(@sha256:|\.git[@#]|github\.com/\S{1,200}[@#])[0-9a-f]+")


def _words(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[^A-Za-z0-9]+", "_", name).strip("_").lower()


def names_a_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(_words(name)))


def _is_named_secret(name: str, value: str) -> bool:
    words = _words(name)
    if not _SECRET_NAME.search(words) or value.lower() in ("", "true", "false"):
        return False
    if _NAMES_A_PLACE.search(words) and "webhook" not in words:
        return not (_PATH.fullmatch(value) or _URL.match(value))
    return not _NAMES_A_CHOICE.search(words)


def _looks_random(run: str) -> bool:
    changes_of_case = len(re.findall(r"[a-z][A-Z]", run))
    return (not run.isalpha() and not run.isdigit()) or changes_of_case > len(run) / 6


def holds_secret(value: str, name: str = "") -> bool:
    """Whether the value of a variable, header or option is a secret, or has one inside it.

    In doubt, it is a secret.
    """
    if _is_named_secret(name, value) or _PASSWORD_IN_URL.search(value):
        return True
    if _PATH.fullmatch(value):
        return False
    value = _DIGEST.sub("", value)
    return bool(
        any(map(keys_in, _URL.findall(value)))
        or any(_is_named_secret(*pair) for pair in _PAIR.findall(value))
        or _TOKEN.search(value)
        or _UUID.search(value)
        or any(map(_looks_random, _RUN.findall(value)))
    )


def surely_holds_secret(value: str, name: str = "") -> bool:
    """Like `holds_secret`, but sure enough to refuse. Looking random is not enough, as ids do."""
    return bool(
        _is_named_secret(name, value)
        or any(_is_named_secret(*pair) for pair in _ASSIGNMENT.findall(value))
        or (_TOKEN.search(value) and looks_pasted(value))
    )


def secrets_in(value: str) -> list[str]:
    """The parts of a value that seem secret. A program may print one without the rest."""
    passwords = _PASSWORD.findall(value)
    named = [text for name, text in _PAIR.findall(value) if _is_named_secret(name, text)]
    return [
        *(*passwords, *map(unquote, passwords), *_AFTER_SCHEME.findall(value)),
        *(text for text in named if text != "Bearer"),
        *(key for url in _URL.findall(value) for key in keys_in(url)),
        *filter(holds_secret, _PIECE.findall(value)),
    ]


def is_pasted_secret(value: str, name: str = "") -> bool:
    """Whether a command's variable or argument is surely a secret, and not ${NAME} for one."""
    if "${" in value:
        return False
    is_token = _TOKEN.match(value) and looks_pasted(value)
    return bool(_is_named_secret(name, value) or _PASSWORD.search(value) or is_token)


def has_pasted_secret(words: Sequence[str]) -> bool:
    """Whether a command line surely has a secret, as in `--token abc` or `API_KEY=abc`."""
    for before, word in pairwise(("", *words)):
        name = before if _TAKES_A_SECRET.fullmatch(before) and not word.startswith("-") else ""
        setting = None if name else _SETTING.fullmatch(word)
        if is_pasted_secret(setting[2], setting[1]) if setting else is_pasted_secret(word, name):
            return True
    return False
