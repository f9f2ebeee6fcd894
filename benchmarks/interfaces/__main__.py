"""Time each feature through each interface, on small and large inputs."""

import argparse
import os
import tempfile
from pathlib import Path

import uvloop

from benchmarks import harness
from benchmarks.interfaces.calls import protocols
from benchmarks.interfaces.features import features
from benchmarks.interfaces.payloads import beside, rows, shapes
from benchmarks.interfaces.scale import catalogues, slow_peers, stores

USUAL = (protocols, rows, shapes, beside, features, catalogues, slow_peers)
PARTS = {part.__name__: part for part in (*USUAL, stores)}


async def main(parts):
    os.sched_setaffinity(0, harness.OTHERS)
    with harness.echo_peer() as peer:
        await harness.until_listening(peer)
        for part in parts:
            with tempfile.TemporaryDirectory() as folder:
                await part(Path(folder), peer)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", action="append", choices=PARTS, help="`stores` writes 2.5 GB, and runs only so"
    )
    names = parser.parse_args().only
    uvloop.run(main([PARTS[name] for name in names] if names else USUAL))
