"""Slips in a skill's named arguments that would otherwise run it with the wrong ones."""

import re
from collections.abc import Collection, Iterable
from typing import Any

from intentmesh_core.model.envelope import decode_embedded

_SEPARATORS = re.compile(r"[-_ ]")


def unpacked(payload: Any, names: Collection[str]) -> Any:
    """The object in a string, if it has one of the arguments `names`. Otherwise `payload` itself.

    Any other JSON text stays a string, since it may be a document for the skill to work on.
    """
    decoded = decode_embedded(payload) if isinstance(payload, str) else None
    is_arguments = isinstance(decoded, dict) and any(name in decoded for name in names)
    return decoded if is_arguments else payload


def misspelt(given: Collection[str], names: Iterable[str]) -> tuple[str, str] | None:
    """A given name and the missing argument from which it differs only in case or separators."""
    declared = set(names)
    missing = {_plain(name): name for name in declared if name not in given}
    unknown = (name for name in given if name not in declared)
    return next(((one, missing[_plain(one)]) for one in unknown if _plain(one) in missing), None)


def _plain(name: str) -> str:
    return _SEPARATORS.sub("", name).casefold()
