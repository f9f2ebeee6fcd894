"""docs/config-keys.md, from the JSON Schema of mesh.yaml."""

import json
from collections.abc import Iterator
from typing import Any

Schema = dict[str, Any]

INTRODUCTION = """\
# Config keys

<!-- `make docs` writes this page from the models in intentmesh_core/catalogue. Edit those. -->

This page lists every key of `mesh.yaml`. [Configuration](configuration.md) says how the file is
read and applied. In a heading, `[]` stands for each entry of a list, and `NAME` for any name.
"""
# The page that explains each section.
EXPLAINED_IN = {
    "peers[]": "[Adding your agents and tools](adding-peers.md)",
    "peers[].auth": "[Credentials for peers](credentials.md)",
    "peers[].token_prices": "[Chat](chat.md#cost)",
    "peers[].skills[]": "[Matching](matching.md) and [Effects](effects.md)",
    "callers[]": "[Security](security.md#authentication) and [Budgets](budgets.md)",
    "router": "[Choosing a peer](selection.md)",
    "matching": "[Matching](matching.md)",
    "identity.oidc": "[Signing in](sign-in.md)",
}
_TYPE_NAMES = {"boolean": "true or false", "object": "mapping", "string": "text"}
_PLAINLY_LARGE = 10**6  # a maximum from here on only guards against mistakes, so it is not shown


def page(schema: Schema) -> str:
    keys = {name: key for name, key in schema["properties"].items() if name != "$schema"}
    in_reading_order = {name: keys[name] for name in ("peers", "callers")} | keys
    return "\n".join([INTRODUCTION, *_sections("", {"properties": in_reading_order}, schema)])


def _sections(path: str, model: Schema, root: Schema) -> Iterator[str]:
    """The table of one mapping's keys, and then those of the mappings inside it."""
    if path:
        yield f"{'###' if '.' in path else '##'} `{path}`\n"
        see = f" See {EXPLAINED_IN[path]}." if path in EXPLAINED_IN else ""
        yield f"{model['description']}{see}\n"
    rows, inner = ["| Key | Type | Default | Meaning |", "|---|---|---|---|"], []
    for name, key in model["properties"].items():
        kind, meaning = _type_of(key), key.get("description")
        if found := _inner_model(key):
            suffix, reference = found
            inner_path = f"{path}.{name}{suffix}".lstrip(".")
            held = root["$defs"][reference.rpartition("/")[2]]
            inner.append((inner_path, held))
            meaning = meaning or held["description"]  # pydantic leaves out one that is the same
            kind = f"[{kind}](#{inner_path.lower().replace('.', '').replace('[]', '')})"
        default = "required" if name in model.get("required", ()) else _default_of(key)
        if not meaning:
            raise ValueError(f"Give the key {path}.{name} a description.")
        rows.append(f"| `{name}` | {kind} | {default} | {meaning} |")
    yield "\n".join(rows) + "\n"
    for inner_path, inner_model in inner:
        yield from _sections(inner_path, inner_model, root)


def _forms(key: Schema) -> list[Schema]:
    return [form for form in key.get("anyOf", [key]) if form.get("type") != "null"]


def _inner_model(key: Schema) -> tuple[str, str] | None:
    """The model that a key holds, if any: what it adds to the key's path, and its reference."""
    form = _forms(key)[0]
    places = {"": form, "[]": form.get("items"), ".NAME": form.get("additionalProperties")}
    for suffix, held in places.items():
        if isinstance(held, dict) and "$ref" in held:
            return suffix, held["$ref"]
    return None


def _type_of(key: Schema) -> str:
    forms = _forms(key)
    if forms[0].get("type") == "number":  # money may also be written as a string
        forms = forms[:1]
    return " or ".join(map(_form_name, forms))


def _form_name(form: Schema) -> str:
    if "enum" in form:
        return ", ".join(f"`{value}`" for value in form["enum"])
    kind = form.get("type", "object")
    if kind == "array":
        return "list"
    if kind in ("integer", "number") and form.get("maximum", _PLAINLY_LARGE) < _PLAINLY_LARGE:
        start = f"{form['minimum']:g} to" if "minimum" in form else "up to"
        return f"{kind}, {start} {form['maximum']:g}"
    return _TYPE_NAMES.get(kind, kind)


def _default_of(key: Schema) -> str:
    value = key.get("default")
    if value in (None, "", [], {}):
        return ""
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"
