"""Matching beside semantic-router, with the same model: accuracy, "no match", speed and scale.

    python -m benchmarks.matching DATA [--only accuracy small speed scale]

DATA holds routing sets (see matching_sets.py). semantic-router is installed under .tools/ on the
first run. Its best setting and its threshold are chosen on the very cases that are reported.

Both sides run the same ONNX file on one thread, with no padding, and neither has seen a timed
request before. semantic-router encodes every request. intentmesh encodes only those whose words
leave any doubt, as it does in service, and the table says how many that is.
"""

import argparse
import asyncio
import json
import os
import shutil
import subprocess
import sys
import time
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path
from random import Random
from statistics import mean, median

from benchmarks import matching_sets as sets
from benchmarks.harness import MEASURED, ROOT, percentile, table
from intentmesh.encoders.files import locate
from intentmesh_core.catalogue.matching_settings import DEFAULT_FILE, DEFAULT_MODEL
from tests.matching.helpers import Blobs

PARTS = ("accuracy", "small", "speed", "scale")
# Skills, and examples for each.
SMALL = [(5, 2), (5, 0), (1, 1), (2, 0), (20, 2)]
SAMPLES = 30


class Rival:
    def __init__(self, model):
        folder = ROOT / ".tools/semantic-router"
        if not (folder / "installed").exists():
            uv = shutil.which("uv", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
            pins = ROOT / "requirements/semantic-router.txt"
            subprocess.run([uv, "venv", "-q", "--clear", "-p", sys.executable, folder], check=True)
            install = [uv, "pip", "install", "-q", "-p", folder, "--require-hashes", "-r", pins]
            subprocess.run(install, check=True)
            (folder / "installed").touch()
        files = locate(model, DEFAULT_FILE, download=True)
        self.process = subprocess.Popen(
            [folder / "bin/python", "-P", ROOT / "benchmarks/matching_rival.py", *files],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.version = json.loads(self.process.stdout.readline())

    def ask(self, do, **job):
        print(json.dumps({"do": do, **job}), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def answer(self, task):
        return self.ask("answer", skills=task.skills, texts=[case["text"] for case in task.cases])


async def ours(matcher, task, encoder):
    """Each case's best skill, and 1 if it would be delivered or 0 if refused."""
    match, _ = await sets.prepared(matcher, task.skills, encoder)
    found = [await match(case["text"]) for case in task.cases]
    return [(m.matches[0].intent if m.matches else None, int(bool(m.intent))) for m in found]


def measures(cases, answers, threshold):
    """In-scope accuracy and out-of-scope recall, in percent. No recall without such cases."""
    pairs = list(zip(cases, answers, strict=True))
    right = [
        name in sets.accepted(c) and score >= threshold for c, (name, score) in pairs if c["skill"]
    ]
    refused = [score < threshold for c, (_, score) in pairs if not c["skill"]]
    return 100 * sum(right) / len(right), 100 * sum(refused) / len(refused) if refused else None


def top1(cases, answers):
    return measures(cases, answers, -9)[0]


def at_recall(cases, settings, recall):
    """The rival's best accuracy at this recall or more, over every setting and threshold."""
    results = []
    for answers in settings.values():
        pairs = zip(cases, answers, strict=True)
        scores = sorted(score for case, (_, score) in pairs if not case["skill"])
        needed = max(1, round(recall / 100 * len(scores)))
        results.append(measures(cases, answers, scores[needed - 1] + 1e-9))
    return max(results)


def pair(accuracy, recall):
    return f"{accuracy:.1f} / {recall:.1f}"


async def accuracy(tasks, rival, encoder):
    matcher, rows, refusals = sets.new_matcher(), [], []
    for name, task in tasks.items():
        cases = task.cases
        plain, fused = await ours(matcher, task, None), await ours(matcher, task, encoder)
        row = [name, f"{top1(cases, plain):.1f}", f"{top1(cases, fused):.1f}"]
        if theirs := rival and rival.answer(task):
            best = max(theirs, key=lambda setting: top1(cases, theirs[setting]))
            row += [f"{top1(cases, theirs['default']):.1f}"]
            row += [f"{top1(cases, theirs[best]):.1f} ({best})"]
        rows.append(row)
        if not all(case["skill"] for case in cases):
            row = [name, pair(*measures(cases, plain, 1)), pair(*measures(cases, fused, 1))]
            if theirs:
                row += [pair(*measures(cases, theirs["default"], 0.5))]
                row += [pair(*at_recall(cases, theirs, measures(cases, fused, 1)[1]))]
            refusals.append(row)
    table(["Top-1, %", *columns(rival, "default", "best setting")], rows)
    if refusals:
        table(["In scope / out of scope, %", *refusal_columns(rival)], refusals)


def columns(rival, *settings):
    return ["No model", "Model", *(f"semantic-router, {name}" for name in settings if rival)]


def refusal_columns(rival):
    return columns(rival, "default at 0.5", "best at our recall")


async def small(tasks, rival, encoder):
    """Other skills' cases are the out-of-scope ones. One threshold serves all the samples."""
    matcher, rows = sets.new_matcher(), []
    for skills, examples in SMALL:
        by_set = {}
        for name, whole in tasks.items():
            rng, cases, plain, fused, theirs = Random(0), [], [], [], defaultdict(list)
            for _ in range(SAMPLES if len(whole.skills) > skills else 0):
                task = sets.small(whole, rng, skills, lambda count=examples: count, 25, 25)
                cases += task.cases
                plain += await ours(matcher, task, None)
                fused += await ours(matcher, task, encoder)
                for setting, answers in rival.answer(task).items() if rival else ():
                    theirs[setting] += answers
            if cases:
                by_set[name] = cases, plain, fused, theirs
        if not by_set:
            continue
        cases, plain, fused = ([x for one in by_set.values() for x in one[at]] for at in range(3))
        theirs = {s: [x for one in by_set.values() for x in one[3][s]] for s in theirs}
        shown = by_set if (skills, examples) == SMALL[0] else {}
        for name, one in {**shown, "all sets": (cases, plain, fused, theirs)}.items():
            row = [f"{skills} skills, {examples} examples, {name}"]
            row += [pair(*measures(one[0], answers, 1)) for answers in one[1:3]]
            if rival:
                row += [pair(*measures(one[0], one[3]["default"], 0.5))]
                row += [pair(*at_recall(one[0], one[3], measures(one[0], one[2], 1)[1]))]
            rows.append(row)
    table(["In scope / out of scope, %", *refusal_columns(rival)], rows)


async def race(task, matches, rival, clock):
    """Milliseconds a request, encoding included, in turns so that noise falls on all alike."""
    texts = [case["text"] for case in sets.some(Random(0), task.cases, 600)]
    encoded = Counter()
    times, now = defaultdict(list), getattr(time, clock)
    if rival:
        rival.ask("build", skills=task.skills)
    for at in range(0, len(texts), 50):
        for name, match in matches.items():
            for text in texts[at : at + 50]:
                began = now()
                matched = await match(text)
                times[name].append((now() - began) * 1000)
                encoded[name] += any("semantic" in match.methods for match in matched.matches)
        if rival:
            times["semantic-router"] += rival.ask("time", texts=texts[at : at + 50], clock=clock)
    rows, theirs = [], times.get("semantic-router")
    for name, own in times.items():
        figures = [f"{figure:.2f}" for figure in (median(own), mean(own), percentile(own, 0.99))]
        ratios = [f"{of(theirs) / of(own):.1f}" if theirs else "" for of in (median, mean)]
        share = 1 if own is theirs else encoded[name] / len(texts)
        rows.append([name, *figures, *ratios, f"{share:.0%}"])
    header = ["p50 ms", "Mean ms", "p99 ms", "Times as fast: p50", "Mean", "Encoded"]
    table([f"{len(task.skills):,} skills", *header], rows)


async def speed(tasks, rival, encoder, clock):
    task = tasks["clinc150"]
    kinds = {"No model": None, "Model": encoder}
    matches = {
        name: (await sets.prepared(sets.new_matcher(), task.skills, e))[0]
        for name, e in kinds.items()
    }
    await race(task, matches, rival, clock)


async def scale(tasks, rival, encoder, clock):
    rows, now = [], getattr(time, clock)
    for size in (1_000, 10_000):
        task, matches = sets.large(tasks["clinc150"], Random(0), size), {}
        for name, chosen in {"No model": None, "Model": encoder}.items():
            blobs = Blobs({})
            matcher, index, seconds = sets.new_matcher(blobs), None, []
            for skills in (task.skills[:-1], task.skills, task.skills):
                catalogue = sets.catalogue_of(skills, chosen)
                began = now()
                index = await matcher.prepare(catalogue, index)
                await matcher.warm(catalogue, index)
                seconds.append(now() - began)
            matcher, began = sets.new_matcher(blobs), now()
            await matcher.warm(catalogue, index)
            seconds.append(now() - began)
            megabytes = sum(map(len, blobs.held.values())) / 1e6
            rows.append([f"{size:,}, {name}", *(f"{s:.2f}" for s in seconds), f"{megabytes:.0f}"])
            matches[name] = lambda text, m=matcher, c=catalogue, i=index: m.match(
                c, i, text, allowed=None, success_rates=sets.no_rates
            )
    steps = ["Build, s", "One skill added, s", "Unchanged, s", "Load with any model, s"]
    table(["Skills", *steps, "Index MB"], rows)
    await race(task, matches, rival, clock)


async def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--model", default=DEFAULT_MODEL, help="a name or a folder")
    parser.add_argument("--alone", action="store_true", help="leave semantic-router out")
    parser.add_argument("--cpu", action="store_true", help="time by CPU, on a busy machine")
    given = parser.parse_args()
    if {"speed", "scale"} & set(given.only):
        os.sched_setaffinity(0, MEASURED)
    rival = None if given.alone else Rival(given.model)
    print(f"{given.model}{f', semantic-router {rival.version}' if rival else ''}\n")
    common = sets.read_sets(given.data), rival, {"model": given.model}
    clock = "process_time" if given.cpu else "perf_counter"
    parts = {
        "accuracy": partial(accuracy, *common),
        "small": partial(small, *common),
        "speed": partial(speed, *common, clock),
        "scale": partial(scale, *common, clock),
    }
    for part in given.only:
        await parts[part]()


if __name__ == "__main__":
    asyncio.run(main())
