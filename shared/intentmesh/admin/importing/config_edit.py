"""Adding peers to the text of mesh.yaml. Every character that is already there stays."""

import json
import re
from typing import Any

import yaml

from intentmesh.admin.config.configfile import ConfigError, parse_config

_UNLIMITED_WIDTH = 10**6


def with_peers(raw: bytes, entries: list[dict[str, Any]], name: str) -> bytes:
    """Add `entries` to the end of `peers` in a valid config, or raise `ConfigError`."""
    before = parse_config(raw, name)
    try:
        whole = raw.decode()
        text = whole.removeprefix("\ufeff")
        at, end, added = _insertion(text, entries)
    except (UnicodeDecodeError, yaml.YAMLError):
        raise ConfigError(f"{name}: it cannot be edited. Save it as plain UTF-8 YAML.") from None
    if "\r\n" in text:
        added = added.replace("\n", "\r\n")
    edited = (whole.removesuffix(text) + text[:at] + added + text[end:]).encode()
    try:
        after = parse_config(edited, name)
        kept = after.model_copy(update={"peers": after.peers[: -len(entries)]})
        if dict(kept) == dict(before):
            return edited
    except ConfigError:
        pass
    raise ConfigError(f"{name}: its `peers` could not be added to. Write it as a plain list.")


def _as_block(entries: list[dict[str, Any]], indent: int) -> str:
    """The entries as the items of a YAML list, with each field on one line."""
    lines = []
    for entry in entries:
        for place, (key, value) in enumerate(entry.items()):
            in_list = yaml.safe_dump(
                [value],
                default_flow_style=True,
                sort_keys=False,
                allow_unicode=True,
                width=_UNLIMITED_WIDTH,
            ).strip()
            shown = json.dumps(value, ensure_ascii=False) if "\n" in in_list else in_list[1:-1]
            lines.append(f"{' ' * indent}{'  ' if place else '- '}{key}: {shown}\n")
    return "".join(lines)


def _as_json(entries: list[dict[str, Any]]) -> str:
    return ",".join(f"\n    {json.dumps(entry, ensure_ascii=False)}" for entry in entries)


def _insertion(text: str, entries: list[dict[str, Any]]) -> tuple[int, int, str]:
    """The start and end of the text to replace, and what to put there."""
    events: list[Any] = list(yaml.parse(text.replace("\t", " "), yaml.BaseLoader))
    root: Any = next((event for event in events if isinstance(event, yaml.MappingStartEvent)), None)
    key, value = _peers_in(events)
    if root and root.flow_style and not key:
        is_empty = isinstance(events[events.index(root) + 1], yaml.MappingEndEvent)
        at = root.end_mark.index
        return at, at, f'\n  "peers": [{_as_json(entries)}\n  ]{"" if is_empty else ","}'
    if not key:
        indent = root.start_mark.column if root else 0
        ends: Any = (
            one for one in events if isinstance(one, yaml.DocumentEndEvent) and one.explicit
        )
        at = next((event.start_mark.index for event in ends), len(text))
        gap = "\n" if at and text[at - 1] != "\n" else ""
        return at, at, f"{gap}{' ' * indent}peers:\n{_as_block(entries, indent + 2)}"
    first, last = value[0], value[-1]
    is_list = isinstance(first, yaml.SequenceStartEvent)
    if is_list and not first.flow_style:
        content = [one for one in value if one.end_mark.index > one.start_mark.index]
        at = _line_end(text, content[-1].end_mark.index)
        dash = re.compile(r"^ *(?=-)", re.MULTILINE).search(text, key.end_mark.index)
        return at, at, _after(text, at) + _as_block(entries, len(dash[0]) if dash else 0)
    if is_list and len(value) > 2:
        at = value[-2].end_mark.index
        return at, at, f",{_as_json(entries)}"
    start, end = first.start_mark.index, last.end_mark.index  # of `[]`, `null` or nothing
    if root and root.flow_style:
        return start, end, f"[{_as_json(entries)}\n  ]"
    start, at = len(text[:start].rstrip(" ")), _line_end(text, end)
    comments = "".join(re.findall(r" *#.*", text[start:end])) + text[end:at].replace("\r\n", "\n")
    return start, at, comments + _after(text, at) + _as_block(entries, key.start_mark.column + 2)


def _peers_in(events: list[Any]) -> tuple[Any, list[Any]]:
    """The event of the top-level key `peers`, and the events of its value."""
    depth = 0
    nodes: list[list[Any]] = []  # the top level's keys and values in turn
    for event in events:
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth == 1 and not isinstance(event, yaml.CollectionEndEvent):
            nodes.append([])
        if depth >= 1:
            nodes[-1].append(event)
        depth += isinstance(event, yaml.CollectionStartEvent)
    pairs = zip(nodes[::2], nodes[1::2], strict=True)
    found = ((key[0], value) for key, value in pairs if getattr(key[0], "value", "") == "peers")
    return next(found, (None, []))


def _line_end(text: str, index: int) -> int:
    """The position after the line break that ends the line, which `index` may already be at."""
    return text.find("\n", index - 1) + 1 or len(text)


def _after(text: str, at: int) -> str:
    return "" if text[at - 1] == "\n" else "\n"
