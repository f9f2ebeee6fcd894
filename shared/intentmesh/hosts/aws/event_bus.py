"""Puts the mesh's own events on a stack's EventBridge bus."""

from pydantic_core import to_json

from intentmesh.aws import calls
from intentmesh.ports.runtime import Telemetry
from intentmesh.ports.storage import StoreUnavailable

SOURCE = "intentmesh"


async def put_event(bus: str, event: str, detail: dict[str, object], telemetry: Telemetry) -> None:
    """A failure is logged, never raised."""
    entry = {
        "EventBusName": bus,
        "Source": SOURCE,
        "DetailType": event,
        "Detail": to_json(detail).decode(),
    }
    try:
        reply = await calls.call(
            "events", lambda events: events.put_events(Entries=[entry]), repeatable=True
        )
        cause = reply["Entries"][0].get("ErrorCode")
    except StoreUnavailable as error:
        cause = str(error)
    if cause:
        telemetry.log("event_lost", level="error", lost=event, cause=cause)
