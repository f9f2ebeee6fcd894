"""How an item is encoded for DynamoDB, and the expressions that change it."""

import hashlib
import math
from typing import Any, get_args

from intentmesh.ports.storage import FORMAT, NOTES_KEPT, IndexName, Item, Key
from intentmesh.storage import rules

Attributes = dict[str, Any]

INDEXES: tuple[IndexName, ...] = get_args(IndexName)
# What each index copies, besides the keys.
PROJECTED = ("format", "labels", "expires_at", "long_keys")
KEY_BYTES = 1024  # DynamoDB's limit for a sort key

# ADD works only on top-level attributes, so each counter is one.
_COUNTER = "c:"
# Each note is an attribute, and a new note shifts them along. One update cannot extend a list and
# also trim it.
_NOTES = [f"n{place}" for place in range(NOTES_KEPT)]


def key_value(text: str) -> Attributes:
    """Encode a key. One over DynamoDB's limit is cut short and ends in its digest."""
    raw = text.encode()
    if len(raw) > KEY_BYTES:
        text = raw[: KEY_BYTES - 64].decode(errors="ignore") + hashlib.sha256(raw).hexdigest()
    return {"S": text}


def key_attributes(key: Key, index: IndexName | None = None) -> Attributes:
    pk, sk = key_names(index)
    return {pk: key_value(key.pk), sk: key_value(key.sk)}


def key_names(index: IndexName | None) -> tuple[str, str]:
    return (f"{index}_pk", f"{index}_sk") if index else ("pk", "sk")


def encode(item: Item) -> Attributes:
    attributes: Attributes = {"format": _number(FORMAT)}
    for index, key in ((None, item.key), *item.indexes.items()):
        attributes |= key_attributes(key, index)
        attributes |= _long_keys(key, index, attributes)
    if item.version:
        attributes["version"] = {"S": item.version}
    if item.data:
        attributes["data"] = {"B": item.data}
    if item.labels:
        attributes["labels"] = {"M": {name: {"S": value} for name, value in item.labels.items()}}
    if item.expires_at is not None:
        attributes |= _expiry(item.expires_at)
    attributes |= {_COUNTER + name: _number(total) for name, total in item.counters.items()}
    return attributes | {
        name: _number(note) for name, note in zip(_NOTES, item.notes, strict=False)
    }


def decode(attributes: Attributes, only: IndexName | None = None) -> Item:
    """The item, or with `only`, its entry in that index."""
    rules.check_format(int(attributes["format"]["N"]))
    whole = attributes | attributes.get("long_keys", {}).get("M", {})

    def key(index: IndexName | None) -> Key:
        return Key(*(whole[name]["S"] for name in key_names(index)))

    expires_at = float(attributes["expires_at"]["N"]) if "expires_at" in attributes else None
    labels = {name: value["S"] for name, value in attributes.get("labels", {}).get("M", {}).items()}
    if only:
        return Item(key(None), expires_at=expires_at, labels=labels, indexes={only: key(only)})
    return Item(
        key(None),
        attributes.get("data", {}).get("B", b""),
        attributes.get("version", {}).get("S", ""),
        expires_at,
        labels,
        {index: key(index) for index in INDEXES if f"{index}_pk" in attributes},
        {
            name.removeprefix(_COUNTER): int(value["N"])
            for name, value in attributes.items()
            if name.startswith(_COUNTER)
        },
        tuple(int(attributes[name]["N"]) for name in _NOTES if "N" in attributes.get(name, ())),
    )


class Expressions:
    """The placeholders of one request. Names and values never enter an expression's text."""

    def __init__(self, now: float) -> None:
        self._now = now
        self._names: dict[str, str] = {}
        self._values: Attributes = {}

    def name(self, name: str) -> str:
        return self._names.setdefault(name, f"#n{len(self._names)}")

    def value(self, value: Attributes) -> str:
        placeholder = f":v{len(self._values)}"
        self._values[placeholder] = value
        return placeholder

    def request(self, **parts: Any) -> dict[str, Any]:
        names = {placeholder: name for name, placeholder in self._names.items()}
        parts |= {"ExpressionAttributeNames": names, "ExpressionAttributeValues": self._values}
        return {name: part for name, part in parts.items() if part}

    # Every condition compares the expiry itself, because TTL deletes up to two days late.
    def absent(self) -> str:
        expired = f"{self.name('expires_at')} <= {self.value(_number(self._now))}"
        return f"attribute_not_exists(pk) OR {expired}"

    def usable(self) -> str:
        """The item is absent, or is unexpired and of a format that this code reads."""
        live = self._unset_or("expires_at", ">", self._now)
        return f"{live} AND {self._unset_or('format', '<=', FORMAT)}"

    def at_version(self, version: str | None) -> str:
        """The item is live, and at `version` unless that is None."""
        conditions = ["attribute_exists(pk)", self.usable()]
        if version:
            conditions.append(f"{self.name('version')} = {self.value({'S': version})}")
        elif version is not None:
            conditions.append(f"attribute_not_exists({self.name('version')})")
        return " AND ".join(conditions)

    def allows(self, addition: rules.Addition) -> str:
        conditions = [self.usable()]
        if addition.consume is not None:
            conditions.append(f"attribute_exists({self.name(_COUNTER + addition.consume)})")
        for name, ceiling in addition.ceilings.items():
            room = ceiling - addition.counters.get(name, 0)
            # A counter that is not there yet stands at 0.
            if room >= 0:
                conditions.append(self._unset_or(_COUNTER + name, "<=", room))
            else:
                conditions.append(f"{self.name(_COUNTER + name)} <= {self.value(_number(room))}")
        return " AND ".join(conditions)

    def update(self, addition: rules.Addition) -> str:
        values = {"format": _number(FORMAT)} | _long_keys(addition.key, None, {})
        removed = {_COUNTER + name for name in addition.removed}
        if addition.expires_at is None:
            removed |= {"expires_at", "ttl"}
        else:
            values |= _expiry(addition.expires_at)
        sets = [f"{self.name(name)} = {self.value(value)}" for name, value in values.items()]
        if addition.note is not None:
            blank = self.value({"BOOL": False})
            sets += [
                f"{_NOTES[place]} = if_not_exists({_NOTES[place - 1]}, {blank})"
                for place in range(NOTES_KEPT - 1, 0, -1)
            ]
            sets.append(f"{_NOTES[0]} = {self.value(_number(addition.note))}")
        clauses = {
            "SET": sets,
            "ADD": [
                f"{self.name(_COUNTER + name)} {self.value(_number(amount))}"
                for name, amount in addition.counters.items()
                if _COUNTER + name not in removed
            ],
            "REMOVE": [self.name(name) for name in sorted(removed)],
        }
        return " ".join(f"{verb} {', '.join(parts)}" for verb, parts in clauses.items() if parts)

    def _unset_or(self, name: str, operator: str, bound: float) -> str:
        attribute = self.name(name)
        return (
            f"(attribute_not_exists({attribute}) OR "
            f"{attribute} {operator} {self.value(_number(bound))})"
        )


def _number(value: float) -> Attributes:
    return {"N": str(value)}


def _expiry(expires_at: float) -> Attributes:
    return {"expires_at": _number(expires_at), "ttl": _number(math.ceil(expires_at))}


def _long_keys(key: Key, index: IndexName | None, attributes: Attributes) -> Attributes:
    """The full text of each key that `key_value` shortens, added to those in `attributes`."""
    long = {
        name: {"S": text}
        for name, text in zip(key_names(index), key, strict=True)
        if key_value(text)["S"] != text
    }
    return {"long_keys": {"M": attributes.get("long_keys", {}).get("M", {}) | long}} if long else {}
