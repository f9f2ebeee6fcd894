"""Applying a config over HTTP."""

import asyncio

from pydantic import BaseModel, ConfigDict, Field

from intentmesh.admin.config.apply import ApplyReport, apply_config
from intentmesh.api.endpoint import ApiRequest, Endpoint
from intentmesh_core.catalogue.catalogue import MeshFile
from intentmesh_core.catalogue.commands import refuse_other_commands
from intentmesh_core.model.errors import invalid


class ApplyOptions(BaseModel):
    # Refuse unknown parameters, so that a misspelt `dry_run` applies nothing.
    model_config = ConfigDict(extra="forbid", defer_build=True)

    dry_run: bool = Field(default=False, description="Give the diff, and change nothing.")
    if_version: int | None = Field(default=None, description="Apply only at this version.")


async def _apply(request: ApiRequest) -> ApplyReport:
    from intentmesh.admin.config.configfile import parse_config  # only this call needs YAML

    options = request.query(ApplyOptions)
    file = await asyncio.to_thread(parse_config, await request.body(), "body")
    refuse_other_commands(file.peers, request.mesh.transports.host.commands)
    if request.catalogue.callers and not any(caller.is_operator for caller in file.callers):
        raise invalid(
            "no_operator",
            "This config has no caller with `role: operator`, so it would lock you out. Add one, "
            "or apply it with --state or --stack.",
        )
    return await apply_config(
        request.mesh.registry,
        file,
        actor=request.caller.id,
        dry_run=options.dry_run,
        if_version=options.if_version,
    )


ENDPOINTS = [
    Endpoint(
        "PUT",
        "/v1/config",
        _apply,
        "Apply a config, as YAML or JSON",
        "operator",
        body=MeshFile,
        query=ApplyOptions,
        reply=ApplyReport,
    )
]
