"""Past delegations for operators, read from the ledger. History writes nothing of its own."""

import asyncio
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime

from pydantic import AwareDatetime, BaseModel, Field

from intentmesh.components.ledger.ledger import StoredDelegation
from intentmesh.components.ledger.listing import labels_of, time_position
from intentmesh.components.ledger.timeline import FOLLOWS_PREFIX, Page, Row, page_past, row_ids
from intentmesh.mesh import Mesh
from intentmesh_core.balancing.explanation import traffic_note
from intentmesh_core.catalogue.config import History
from intentmesh_core.delivery.record import PAYLOAD_KEPT_BYTES
from intentmesh_core.model.addresses import origin
from intentmesh_core.model.answer import Attempt, Decision, Problem, TurnReport
from intentmesh_core.model.decimals import load_json
from intentmesh_core.model.envelope import Name
from intentmesh_core.model.errors import MeshError, Status, not_found
from intentmesh_core.model.payloads.questions import question_in
from intentmesh_core.model.payloads.replies import text_of_result
from intentmesh_core.model.values import Usd, to_usd

_ID = r"^[0-9]{13}-[0-9a-f]{32}$"
_UNFINISHED = ("in_progress", "accepted")
_MAX_READS = 10  # for one page; past it the page is cut short, with its cursor


class Search(BaseModel, defer_build=True, extra="forbid"):
    caller: Name | None = None
    peer: Name | None = Field(default=None, description="Matches any of a call's attempts.")
    failed_at: Name | None = Field(default=None, description="A peer whose attempt failed.")
    status: Status | None = None
    intent: Name | None = None
    trace: Name | None = None
    root: Name | None = Field(default=None, description="A root request's id: its whole tree.")
    request_id: Name | None = None
    conversation: Name | None = Field(default=None, description="A `conversation_id`: its turns.")
    running: bool = Field(default=False, description="Only those that have not ended.")
    since: AwareDatetime | None = Field(default=None, description="The earliest `at`.")
    until: AwareDatetime | None = Field(default=None, description="The latest `at`.")
    limit: int = Field(default=50, ge=1, le=500)
    after: str | None = Field(default=None, pattern=_ID, description="The last page's `next`.")


class Tried(BaseModel, defer_build=True):
    peer: str
    outcome: str
    latency_ms: int
    cost_usd: Usd


class Exchange(BaseModel, defer_build=True):
    """What happened in one turn. `said` and `reply` are withheld without `history.payloads`."""

    reason: str | None = Field(description="Why the turn went to its skill.")
    error: Problem | None
    said: str | None
    reply: str | None
    asks: bool = Field(description="The reply is a question, so the work is not done.")


class Summary(BaseModel, defer_build=True):
    id: str
    at: datetime = Field(description="When it began; for a long call, when it ended.")
    request_id: str
    trace_id: str
    root: str
    depth: int
    caller: str
    intent: str | None
    peer: str | None
    status: str
    code: str | None
    cost_usd: Usd
    duration_ms: int | None = Field(description="Null if it runs, or if its end was not seen.")
    attempts: list[Tried]
    running_ms: int | None = Field(description="How long ago it began, if it has not ended.")
    awaits_approval: bool
    conversation: str | None
    turn: int | None
    exchange: Exchange | None = Field(default=None, description="Only with `conversation`.")


class HistoryPage(BaseModel, defer_build=True):
    delegations: list[Summary] = Field(description="Newest first.")
    next: str | None = Field(description="Pass it as `after`. A short page may still have one.")
    searched_to: datetime | None = Field(description="How far back `next` is.")
    retention_days: int


class CallbackState(BaseModel, defer_build=True):
    origin: str
    state: str
    tries: int


class Detail(BaseModel, defer_build=True):
    id: str
    request_id: str | None
    trace_id: str | None
    root: str
    depth: int
    chain: list[str]
    caller: str
    intent: str | None
    peer: str | None
    status: Status
    error: Problem | None
    cost_usd: Usd
    started_at: datetime
    finished_at: datetime | None
    duration_ms: int | None = Field(description="Null if it runs, or if its end was not seen.")
    deadline: datetime
    awaits_approval: bool
    turn: TurnReport | None
    attempts: list[Attempt]
    decision: Decision | None = Field(description="As it was made for the first attempt.")
    peer_key: str = Field(description="The X-Idempotency-Key that peers saw.")
    repeatable: bool
    callback: CallbackState | None
    settled_by: str | None
    unsettled_error: Problem | None = Field(description="Why it was `unknown`, if it is settled.")
    payloads: bool = Field(description="If false, `text`, `payload` and `result` are withheld.")
    text: str | None = None
    payload: str | None = Field(default=None, description="The start of its JSON.")
    result: str | None = Field(default=None, description="The start of its JSON.")


def _datetime(at: float) -> datetime:
    return datetime.fromtimestamp(at, UTC)


def _id(position: str) -> str:
    return position.replace("#", "-")


def _status(row: Row, now: float) -> str:
    overdue = not row.ended and now >= float(row.labels["deadline"])
    return row.labels["at_deadline" if overdue else "status"]


def _summary(row: Row, now: float) -> Summary:
    labels, status = row.labels, _status(row, now)
    took_ms, is_running = labels.get("took_ms", labels.get("ms", "")), status in _UNFINISHED
    return Summary(
        id=_id(row.position),
        at=_datetime(row.at),
        request_id=labels["request_id"],
        trace_id=labels["trace"],
        root=labels["root"],
        depth=int(labels["depth"]),
        caller=labels["caller"],
        intent=labels.get("intent"),
        peer=labels.get("peer"),
        status=status,
        code=labels.get("code"),
        cost_usd=to_usd(int(labels["cost"])),
        duration_ms=int(took_ms) if took_ms.isdecimal() else None,
        running_ms=max(0, round((now - row.at) * 1000)) if is_running else None,
        awaits_approval=is_running and "held" in labels,
        conversation=labels.get("conversation"),
        turn=int(labels.get("turn", 1)) if "conversation" in labels else None,
        attempts=[
            Tried(peer=peer, outcome=outcome, latency_ms=ms, cost_usd=to_usd(nanos))
            for peer, outcome, ms, nanos in row.attempts()
        ],
    )


async def _read(mesh: Mesh, search: Search, after: str | None, limit: int) -> Page:
    exact = search.model_dump(
        include={"caller", "status", "intent", "trace", "root", "conversation"}
    )
    where: dict[str, Sequence[str]] = {name: [value] for name, value in exact.items() if value}
    for peer in filter(None, (search.peer, search.failed_at)):
        where[f"@{peer}"] = ["1"]
    if search.status in ("unknown", "timeout"):  # a running call shows so once it is overdue
        where["status"] = [search.status, *_UNFINISHED]
    if search.running:
        where["status"] = _UNFINISHED
    table = mesh.store.table
    if not search.request_id:
        return await page_past(table, after, limit=limit, reverse=True, where=where)
    items = await table.query(
        f"id#{search.request_id}",
        index="by_id",
        after=after,
        limit=limit,
        reverse=True,
        where=where,
    )
    rows = [Row(item.indexes["by_id"].sk, item.labels) for item in items]
    return Page(rows, rows[-1].position if len(rows) == limit else None)


def _matches(row: Row, search: Search, now: float) -> bool:
    """Apply the filters of a search that the index cannot apply."""
    if search.failed_at and not any(
        peer == search.failed_at and outcome not in ("ok", "accepted")
        for peer, outcome, _, _ in row.attempts()
    ):
        return False
    status = _status(row, now)
    return search.status in (None, status) and (status in _UNFINISHED or not search.running)


def _position(at: datetime) -> str:
    """A time's place in the index. Positions have 13 digits, and so end in the year 2286."""
    return time_position(min(max(0, at.timestamp()), 10**10 - 1))


async def page(mesh: Mesh, search: Search, settings: History) -> HistoryPage:
    now, found = mesh.clock.now(), list[Row]()
    after = search.after and search.after.replace("-", "#")
    if search.until and not after:
        after = f"{_position(search.until)}#~"  # this sorts after every id of that millisecond
    oldest = _position(search.since) if search.since else ""
    limit = search.limit + 1
    for _ in range(_MAX_READS):
        rows, after = await _read(mesh, search, after, limit)
        found += [row for row in rows if row.position >= oldest and _matches(row, search, now)]
        if after and after < oldest:
            after = None
        if len(found) > search.limit:
            after = found[search.limit - 1].position
            break
        if after is None or len(rows) < limit:
            break
        limit = 1000
    summaries = [_summary(row, now) for row in found[: search.limit]]
    if search.conversation and summaries and not after:
        summaries += await _first_turn(mesh, search.conversation)
    named = {summary.conversation for summary in summaries}
    for summary in summaries:
        if (name := FOLLOWS_PREFIX + summary.id) in named:
            summary.conversation, summary.turn = name, 1
    if search.conversation:
        await asyncio.gather(*(_add_exchange(mesh, summary, settings) for summary in summaries))
    return HistoryPage(
        delegations=summaries,
        next=after and _id(after),
        searched_to=_datetime(Row(after, {}).at) if after else None,
        retention_days=settings.retention_days,
    )


async def _first_turn(mesh: Mesh, conversation: str) -> list[Summary]:
    """The request that a conversation is named after. It was stored before it had one."""
    try:
        first = (await find(mesh, conversation.removeprefix(FOLLOWS_PREFIX))).record
    except MeshError:
        return []
    row = Row(
        row_ids(first)[-1].replace("-", "#"), labels_of(first) | {"conversation": conversation}
    )
    return [_summary(row, mesh.clock.now())]


async def _add_exchange(mesh: Mesh, summary: Summary, settings: History) -> None:
    try:
        shown = await detail(mesh, await find(mesh, summary.id), settings)
    except MeshError:  # it has just expired
        return
    result = shown.result
    with suppress(ValueError):  # a long result has been cut, and is no longer JSON
        result = load_json((result or "null").encode())
    summary.exchange = Exchange(
        reason=shown.turn.reason if shown.turn else None,
        error=shown.error,
        said=shown.text or shown.payload,
        reply=text_of_result(result) or None,
        asks=bool(question_in(result)),
    )


async def find(mesh: Mesh, id: str) -> StoredDelegation:
    """The delegation that a page listed as `id`, even if its key has been used again since."""
    if not re.fullmatch(_ID, id):
        raise not_found(
            "no_delegation",
            "This takes the `id` of a row of GET /v1/history. To find one by its request id, use "
            "GET /v1/history?request_id=...",
        )
    row = Row(id.replace("-", "#"), {})
    entry = await mesh.ledger.load(row.record_id)
    if entry and id in row_ids(entry.record):
        return entry
    for item in await mesh.store.table.query(f"call#{row.record_id}"):
        listed = any(place.sk == row.position for place in item.indexes.values())
        if listed and (entry := await mesh.ledger.load_at(item.key)):
            return entry
    raise not_found("no_delegation", "History has no delegation with this id. It may have expired.")


def _as_of(attempt: Attempt, age_s: float) -> Attempt:
    """An attempt that is running has taken longer than when it was last stored."""
    if attempt.outcome != "running":
        return attempt
    latency_ms = max(attempt.latency_ms, round(age_s * 1000) - attempt.offset_ms)
    return attempt.model_copy(update={"latency_ms": latency_ms})


async def detail(mesh: Mesh, entry: StoredDelegation, settings: History) -> Detail:
    record, now = entry.record, mesh.clock.now()
    id = row_ids(record)[-1]
    if record.is_overdue(now):
        record = record.after_deadline(record.ends_at)
    answer, callback, decision = record.answer, record.callback, record.decision
    view = Detail(
        id=id,
        request_id=answer.request_id,
        trace_id=answer.trace_id,
        root=record.root,
        depth=record.depth,
        chain=record.chain,
        caller=record.caller,
        intent=answer.intent,
        peer=answer.peer,
        status=answer.status,
        error=answer.error,
        cost_usd=answer.cost_usd,
        started_at=_datetime(record.created_at),
        finished_at=_datetime(record.finished_at) if record.finished_at else None,
        duration_ms=record.duration_ms,
        deadline=_datetime(record.deadline),
        awaits_approval=record.is_held,
        turn=answer.turn,
        attempts=[_as_of(attempt, now - record.created_at) for attempt in answer.attempts],
        decision=decision
        and decision.model_copy(update={"traffic_note": traffic_note(decision.candidates)}),
        peer_key=record.peer_key,
        repeatable=record.repeatable,
        # Show only a callback's origin, as its path and query may hold a secret.
        callback=callback
        and CallbackState(origin=origin(callback.url), state=callback.state, tries=callback.tries),
        settled_by=record.settled_by,
        unsettled_error=record.unsettled.error if record.unsettled else None,
        payloads=settings.payloads,
    )
    if settings.payloads:
        view.text, view.payload = record.text, record.payload
        if answer.status == "ok":  # before that, the body is a job's envelope
            result = (await mesh.ledger.body(entry))[:PAYLOAD_KEPT_BYTES].partition(b"\n")[0]
            view.result = result.decode(errors="ignore") or None
    return view
