"""What an operator does to a busy mesh. None of it may cost a call."""

import asyncio
import time
from collections import Counter

from benchmarks import harness
from benchmarks.drill.callers import Callers, ending_of, is_job, is_pending, is_repeatable

SOLE = "sole"  # a peer with few slots, and the only one for its skill
SOLE_SKILL = {"id": "archive"}
SEEN_WITHIN_S = 3  # every process knows of a change by then, also on a busy machine


class BacklogCallers(Callers):
    """Jobs that are not repeatable go to the sole peer, and may wait long for it."""

    def body(self, number):
        changes = {"intent": SOLE_SKILL["id"], "timeout_ms": 150_000} if is_sole(number) else {}
        return super().body(number) | changes

    async def outcome(self, number):
        """While the sole peer is out of the config, a new job is refused. It is sent again."""
        while (answer := await super().outcome(number))["status"] == "no_route" and (
            is_sole(number) and number not in self.accepted
        ):
            await asyncio.sleep(0.5)
        return answer


def is_sole(number):
    return is_job(number) and not is_repeatable(number)


class Operator:
    def __init__(self, meshes, config, crowd, every_s):
        self._meshes, self._config, self._crowd, self._every_s = meshes, config, crowd, every_s
        self._backup = None  # its path, the calls that had ended, and those that were accepted
        self.counts = Counter()

    async def restart_in_turn(self):
        while True:
            await asyncio.sleep(self._every_s)
            which = self.counts["restarts"] % 2
            await self._meshes.stop(which)
            self.counts["restarts"] += 1
            await self._meshes.start(which)

    async def change_things(self):
        while True:
            for step in (self._back_up, self._drain, self._edit_config):
                await asyncio.sleep(self._every_s / 2)
                await step()

    async def _drain(self):
        await self._set_drained(True)
        await asyncio.sleep(SEEN_WITHIN_S)
        since = time.monotonic()
        await asyncio.sleep(self._every_s / 2)
        if any(at > since for at in self._crowd.peers.starts[SOLE]):
            self._crowd.wrong.append("A drained peer was called.")
        await self._set_drained(False)
        self.counts["drains"] += 1

    async def _set_drained(self, drained):
        path, body = f"/v1/peers/{SOLE}", {"drained": drained}
        while (answer := await self._crowd.ask(path, body, "PATCH")).get("status") == "unreachable":
            await asyncio.sleep(0.1)
        assert not answer.get("error"), answer

    async def _edit_config(self):
        """Take the sole peer out of the file, and put it back once the edit has been applied."""
        others = [peer for peer in self._config["peers"] if peer["id"] != SOLE]
        for peers in (others, self._config["peers"]):
            self._meshes.configure(self._config | {"peers": peers})
            async with asyncio.timeout(60):
                while len((await self._crowd.ask("/v1/peers")).get("peers", ())) != len(peers):
                    await asyncio.sleep(0.2)
            self.counts["config_edits"] += 1

    async def _back_up(self):
        ended, accepted = dict(self._crowd.endings), set(self._crowd.accepted)
        path = self._meshes.folder / f"backup-{self.counts['backups']}.db"
        process = await asyncio.create_subprocess_exec(
            *(harness.INTENTMESH, "backup", path, "--state", self._meshes.state),
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )
        output, _ = await process.communicate()
        assert process.returncode == 0, output
        if self._backup:
            self._backup[0].unlink()
        self._backup = path, ended, accepted - ended.keys()
        self.counts["backups"] += 1

    async def restore(self):
        """Serve the last backup. Its keys must replay, and its jobs must reach an outcome."""
        crowd, meshes, (path, ended, accepted) = self._crowd, self._meshes, self._backup
        meshes.kill_all()
        meshes.state, runs = path, crowd.peers.runs.copy()
        meshes.configure(self._config)
        await meshes.start_all()
        await self._set_drained(False)
        kept = iter([number for number, ending in ended.items() if ending == "ok"])

        async def replay():
            for number in kept:
                answer = await crowd.ask("/v1/delegate", crowd.body(number))
                ran_again = crowd.peers.runs[number] != runs[number]
                if ran_again or is_pending(answer) or not answer["replayed"]:
                    crowd.wrong.append(f"{number} did not replay after the restore: {answer}")
                self.counts["keys_replayed_after_restore"] += 1

        await asyncio.gather(*(replay() for _ in range(8)))
        for number in accepted:
            if ending_of(await crowd.look_up(number)) == "no_delegation":
                crowd.wrong.append(f"The job {number} is not in the backup.")
            self.counts["jobs_ended_after_restore"] += 1
            # A backup cannot know that one of its queued jobs ran after it was taken.
            ran_again = runs[number] and crowd.peers.runs[number] > runs[number]
            self.counts["jobs_run_again_after_restore"] += bool(ran_again and is_sole(number))
