import argparse
import json
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import uvloop

import benchmarks.drill
from benchmarks.drill.meshes import Embedded, on_stack
from benchmarks.drill.run import MODES, drill, has_passed

parser = argparse.ArgumentParser(
    description=benchmarks.drill.__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
)
parser.add_argument("--mode", choices=MODES, default="faults")
parser.add_argument(
    "--stack", action="store_true", help="share an emulated stack with its Lambda functions"
)
parser.add_argument("--calls", type=int, default=100_000)
parser.add_argument("--callers", type=int, default=100)
parser.add_argument("--every-s", type=float, default=5, help="between kills, or restarts")
parser.add_argument("--timeout-ms", type=int, default=4000)
parser.add_argument("--seed", type=int, default=1)
options = vars(parser.parse_args())
if options["stack"] and options["mode"] == "operating":
    parser.error("The mode `operating` needs the embedded store, which it backs up.")
with ExitStack() as cleanup:
    folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
    meshes = cleanup.enter_context(on_stack(folder)) if options.pop("stack") else Embedded(folder)
    report = uvloop.run(drill(meshes, **options))
    print(json.dumps(report, indent=2), flush=True)
sys.exit(not has_passed(report))
