"""The OpenAPI description, generated from the declared endpoints."""

import re
from functools import cache
from importlib.metadata import version
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import JsonSchemaMode, models_json_schema

from intentmesh.api.app import endpoints_of
from intentmesh.api.endpoint import Endpoint, respond_error
from intentmesh_core.model.answer import Answer

Schemas = dict[Any, Any]  # by model and mode


def _json(schema: Any) -> dict[str, Any]:
    return {"content": {"application/json": {"schema": schema}}}


def _operation(endpoint: Endpoint, schemas: Schemas) -> dict[str, Any]:
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string", "minLength": 1}}
        for name in re.findall(r"{(\w+)", endpoint.path)
    ]
    if endpoint.query:
        query = endpoint.query.model_json_schema()
        parameters += [
            {
                "name": name,
                "in": "query",
                "required": name in query.get("required", ()),
                "schema": schema,
            }
            for name, schema in query["properties"].items()
        ]
    reply = _json(schemas[endpoint.reply, "serialization"]) if endpoint.reply else {}
    refusal = _json(schemas[Answer, "serialization"]) if endpoint.on_error is respond_error else {}
    operation = {
        "summary": endpoint.summary,
        "parameters": parameters,
        "security": [] if endpoint.access in ("public", "optional") else [{"token": []}],
        "responses": {
            "2XX": {"description": "Done, or accepted.", **reply},
            "default": {"description": "Refused or failed. The error says what to do.", **refusal},
        },
    }
    if endpoint.access == "operator":
        operation["description"] = "For operators only."
    if endpoint.body:
        operation["requestBody"] = {"required": True, **_json(schemas[endpoint.body, "validation"])}
    return operation


@cache
def describe() -> dict[str, Any]:
    endpoints = [endpoint for endpoint in endpoints_of() if endpoint.summary]
    models: list[tuple[type[BaseModel], JsonSchemaMode]] = [(Answer, "serialization")]
    models += [(endpoint.body, "validation") for endpoint in endpoints if endpoint.body]
    models += [(endpoint.reply, "serialization") for endpoint in endpoints if endpoint.reply]
    schemas, shared = models_json_schema(
        list(dict.fromkeys(models)), ref_template="#/components/schemas/{model}"
    )
    paths: dict[str, dict[str, Any]] = {}
    for endpoint in endpoints:
        path = paths.setdefault(endpoint.path.replace(":path}", "}"), {})
        path[endpoint.method.lower()] = _operation(endpoint, schemas)
    return {
        "openapi": "3.1.0",
        "info": {"title": "intentmesh", "version": version("intentmesh")},
        "paths": paths,
        "components": {
            "schemas": shared["$defs"],
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }
