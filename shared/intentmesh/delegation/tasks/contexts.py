"""An A2A context is a conversation, with the context's id as its name."""

from dataclasses import replace

from intentmesh.components.ledger.ledger import StoredDelegation
from intentmesh.delegation.conversations.storing import after_delegation, open_turn
from intentmesh.delegation.request import Turn
from intentmesh.delegation.tasks.store import (
    CONTEXT_PREFIX,
    FOLLOW_UP_SEPARATOR,
    StoredTask,
    TaskStore,
)
from intentmesh.mesh import Mesh
from intentmesh_core.catalogue.catalogue import Catalogue
from intentmesh_core.policy.users import may_continue


async def open_context(
    mesh: Mesh, catalogue: Catalogue, caller_id: str, user: str | None, context_id: str
) -> Turn:
    """The turn that a new task in this context would be."""
    turn = await open_turn(mesh, caller_id, user, context_id)
    tasks = TaskStore(mesh, caller_id)
    if turn.item is None:
        for earlier in await _delegations_before(tasks, context_id):
            if may_continue(earlier.record, user):
                turn = await after_delegation(mesh, catalogue, turn, earlier)
    if turn.conversation.open_question and await _is_cancelled(tasks, turn):
        turn = replace(turn, conversation=turn.conversation.without_question())
    return replace(turn, link="new_task")


async def _is_cancelled(tasks: TaskStore, turn: Turn) -> bool:
    """Whether the context's last task is cancelled, which only that task's log shows."""
    task_id = (turn.conversation.last_request_id or "").partition(FOLLOW_UP_SEPARATOR)[0]
    return bool(task_id and (await tasks.logs.load(tasks.logs.task_key(task_id))).cancelled_at)


async def _delegations_before(tasks: TaskStore, context_id: str) -> list[StoredDelegation]:
    """What a context holds beside its conversation, oldest first.

    That is the task that the mesh named it after, and the turn log that format 1 keeps for it.
    """
    found = []
    if context_id.startswith(CONTEXT_PREFIX):
        task = await tasks.find(context_id.removeprefix(CONTEXT_PREFIX))
        found += [task.latest] if task else []
    for turn in (await tasks.logs.load(tasks.logs.context_key(context_id))).turns:
        stored = await tasks.load_turn(turn)
        found += [stored] if stored and stored.record.thread == context_id else []
    return found


async def task_awaiting_pick(tasks: TaskStore, turn: Turn) -> StoredTask | None:
    """The context's last task, if that was asked to confirm or may just have been given a pick."""
    task_id, separator, _ = (turn.conversation.last_request_id or "").partition(FOLLOW_UP_SEPARATOR)
    return await tasks.find(task_id) if turn.conversation.open_confirm or separator else None
