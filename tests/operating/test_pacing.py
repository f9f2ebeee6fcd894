"""One caller's large bodies are parsed at a pace that leaves the process to the others."""

import asyncio
from types import SimpleNamespace

import pytest

from intentmesh.components.budgets import pacing
from tests.support.meshes import caller, peer


@pytest.mark.parametrize(("others", "pauses"), [([], []), (["quiet"], [0.9, 0.9])])
async def test_slow_bodies_are_paced_only_while_another_caller_sends(
    start_mesh, start_peer, monkeypatch, others, pauses
):
    cpu_s, slept = iter(step * (0.1 + pacing.FREE_S) for step in range(100)), []

    async def sleep(seconds):
        slept.append(seconds)

    clock = SimpleNamespace(monotonic=lambda: 100, thread_time=lambda: next(cpu_s))
    monkeypatch.setattr(pacing, "time", clock)
    monkeypatch.setattr(pacing, "asyncio", SimpleNamespace(**vars(asyncio) | {"sleep": sleep}))
    callers = [caller("bulk"), caller("quiet")]
    mesh = await start_mesh(callers=callers, peers=[peer("p", await start_peer())])
    for who in others:
        await mesh.delegate(who)
    replies = await asyncio.gather(*(mesh.delegate("bulk", payload="x" * 300_000) for _ in "abc"))
    assert [reply.status_code for reply in replies] == [200] * 3
    assert slept == pytest.approx(pauses)
