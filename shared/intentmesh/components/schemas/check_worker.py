"""The process that runs costly result checks, one at a time, over plain pipes.

A job is two lines of JSON: a shape, then a result (an empty line checks the schema alone). The
answer is one line: the fault, or null. Native code cannot be interrupted, so a job that runs past
its time is ended by the kernel, with the whole process.
"""

import json
import os
import resource
import signal
import sys

from intentmesh_core.model import limits
from intentmesh_core.model.payloads.shapes import Shape

# On Lambda, take at most half of the function's memory, so that a heavy check ends only itself.
_FUNCTION_MB = int(os.environ.get("AWS_LAMBDA_FUNCTION_MEMORY_SIZE", 1024))
MEMORY_BYTES = min(512, _FUNCTION_MB // 2) * limits.MIB


def main() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.platform == "linux":
        _, ceiling = resource.getrlimit(resource.RLIMIT_DATA)
        if ceiling == resource.RLIM_INFINITY or ceiling > MEMORY_BYTES:
            resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the server ends it, after its last call
    Shape("xml", "{}").mismatch("<a/>")  # loads the libraries before any job's time runs

    jobs = sys.stdin.buffer
    for line in jobs:
        shape, result = Shape(*json.loads(line)), jobs.readline().strip()
        signal.setitimer(signal.ITIMER_REAL, limits.SCHEMA_CHECK_S)
        found = shape.mismatch(json.loads(result)) if result else shape.fault()
        signal.setitimer(signal.ITIMER_REAL, 0)
        print(json.dumps(found), flush=True)


if __name__ == "__main__":
    main()
