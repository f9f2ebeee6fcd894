#!/bin/sh
# The function's handler when the stack has LiveStreams=true. The Lambda Web Adapter runs it.
PYTHONPATH="${PYTHONPATH:+$PYTHONPATH:}/opt/python" exec python3 -u "$LAMBDA_TASK_ROOT/serve.py"
