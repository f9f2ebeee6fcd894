"""The main job on real input: a routing set's skills over three HTTP peers, its cases by text."""

import argparse
import json
import os
import tempfile
from pathlib import Path

import uvloop

from benchmarks import harness
from benchmarks.harness import CALLER, MEASURED, OTHERS, Connection, percentile, trusted


def read_lines(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


async def main(data):
    os.sched_setaffinity(0, OTHERS)
    skills, cases = read_lines(data / "skills.jsonl"), read_lines(data / "cases.jsonl")
    port = harness.free_port()
    with (
        tempfile.TemporaryDirectory() as folder,
        harness.echo_peer() as one,
        harness.echo_peer() as two,
        harness.echo_peer() as three,
    ):
        peers = [
            trusted(f"peer-{n}", f"http://127.0.0.1:{at}/", skills[n::3])
            for n, at in enumerate((one, two, three))
        ]
        offered_by = {skill["id"]: peer["id"] for peer in peers for skill in peer["skills"]}
        command = harness.serve_command(folder, port, callers=[CALLER], peers=peers)
        with harness.process(command, cores=MEASURED) as server:
            for at in (one, two, three, port):
                await harness.until_listening(at)
            mesh, peer, answers = Connection(port), Connection(one), []

            async def send(**envelope):
                key = str(len(answers))
                answers.append(await mesh.send("/v1/delegate", envelope | {"idempotency_key": key}))

            texts = (case["text"] for case in cases)
            by_text = await harness.timed(lambda: send(text=next(texts)), len(cases))
            by_intent = await harness.timed(lambda: send(intent=skills[0]["id"]), 3000)
            direct = await harness.timed(lambda: peer.send("/", {"intent": "x"}), 3000)
            memory = harness.resident_mb(server)
    results = [
        (case["skill"], json.loads(raw)) for case, (_, raw) in zip(cases, answers, strict=False)
    ]
    delivered = [
        (answer["status"], answer["intent"], answer["peer"]) == ("ok", skill, offered_by[skill])
        for skill, answer in results
        if skill
    ]
    refused = [answer["status"] != "ok" for skill, answer in results if not skill]
    by_text = [ms for ms, (_, answer) in zip(by_text, results, strict=True) if answer["peer"]]
    floor = percentile(direct, 0.5)
    rows = [
        ["In scope, delivered to the right skill", f"{100 * sum(delivered) / len(delivered):.1f}%"],
        [
            "Out of scope, not delivered",
            f"{100 * sum(refused) / len(refused):.1f}%" if refused else "",
        ],
        ["Added at p50, keyed, by intent", f"{percentile(by_intent, 0.5) - floor:.2f} ms"],
        ["Added at p50, keyed, by text", f"{percentile(by_text, 0.5) - floor:.2f} ms"],
        ["Resident memory", f"{memory:.0f} MB"],
    ]
    harness.table([data.name, ""], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with skills.jsonl and cases.jsonl")
    uvloop.run(main(parser.parse_args().data))
