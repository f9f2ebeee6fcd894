PYTHON ?= python3
VENV := .venv
UV := $(VENV)/bin/uv
export AWS_EC2_METADATA_DISABLED := true
# Tests start many processes, which would each compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo docs frameworks test test-frameworks test-install test-servers lint lock bench bench-matching clean

demo: $(VENV)/.runtime ## Start a mesh with example agents, and show what it does
	$(VENV)/bin/intentmesh demo

test: $(VENV)/.dev ## Run the tests. Those that need Chromium are skipped without it
	$(VENV)/bin/pytest -n 3 --dist worksteal -q -m "not stack"

test-install: $(UV) ## Install outside the checkout, from a wheel and a git URL, and run the demo
	.ci/install-test

test-servers: $(VENV)/.dev .tools/mcp-servers/.installed ## Import six published MCP servers, and call each
	$(VENV)/bin/pytest -q tests/published/check_servers.py

.tools/mcp-servers/.installed: requirements/mcp-servers.txt requirements/mcp-servers/package-lock.json | $(UV)
	$(UV) venv --quiet --clear --python $(VENV) $(@D)
	$(UV) pip install --quiet --python $(@D) --compile-bytecode --require-hashes -r $<
	cp requirements/mcp-servers/package*.json $(@D)
	cd $(@D) && npm ci --loglevel error --ignore-scripts
	@touch $@

frameworks: .tools/frameworks/.done ## Install what examples/frameworks needs

test-frameworks: export OTEL_SDK_DISABLED := true
test-frameworks: export LANGSMITH_TRACING := false
test-frameworks: export NO_PROXY := 127.0.0.1
test-frameworks: $(VENV)/.dev frameworks .tools/mcp-servers/.installed ## Run the guides and their examples with real ADK, Strands and LangChain
	$(VENV)/bin/pytest -q tests/frameworks/check_guides.py
	PYTHONPATH=examples/frameworks .tools/frameworks/bin/python tests/frameworks/check.py $(VENV)/bin/intentmesh

.tools/frameworks/.done: requirements/frameworks.txt | $(UV)
	$(UV) venv --quiet --clear --python $(VENV) .tools/frameworks
	$(UV) pip install --quiet --python .tools/frameworks --require-hashes -r $<
	@touch $@

docs: $(VENV)/.dev ## Write the config and command references, and mesh.schema.json, from the code
	$(VENV)/bin/python -m docs.generate

lint: $(VENV)/.dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

PIN := $(UV) pip compile --quiet --universal --python-version 3.11 --generate-hashes --no-header --no-annotate
lock: $(UV) ## Pin the dependencies in pyproject.toml
	$(PIN) pyproject.toml --extra semantic --extra otel --group dev -o requirements/dev.txt
	$(PIN) pyproject.toml --group build -c requirements/dev.txt -o requirements/demo.txt
	$(PIN) pyproject.toml --extra otel --group build -c requirements/dev.txt -o requirements/container.txt
	$(PIN) pyproject.toml -c requirements/dev.txt -o requirements/runtime.txt
	printf 'litellm[proxy]\na2a-sdk\n' | $(PIN) - -o requirements/litellm.txt
	printf '%s\n' langchain-mcp-adapters mcp-server-git mcp-server-sqlite mcp-server-time | $(PIN) - -o requirements/mcp-servers.txt
	cd requirements/mcp-servers && npm install --silent --package-lock-only --omit-lockfile-registry-resolved
	cd requirements/restate && npm install --silent --package-lock-only --omit-lockfile-registry-resolved
	printf 'google-adk[a2a]\nlangchain-openai\nstrands-agents[a2a]\n' | $(PIN) - -o requirements/frameworks.txt
	printf 'fastmcp\nhttptools\nuvloop\n' | $(PIN) - -o requirements/fastmcp.txt
	echo uv | $(PIN) - -o requirements/uv.txt

$(UV):
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "intentmesh needs Python 3.11 or newer. Try: make PYTHON=python3.13")'
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --disable-pip-version-check --require-hashes -r requirements/uv.txt

$(VENV)/.runtime: requirements/demo.txt
$(VENV)/.dev: requirements/dev.txt
$(VENV)/.runtime $(VENV)/.dev: pyproject.toml | $(UV)
	$(UV) pip install --quiet --python $(VENV) --compile-bytecode --require-hashes -r $(filter requirements/%,$^)
	$(UV) pip install --quiet --python $(VENV) --no-deps --no-build-isolation --editable .
	@touch $@

# DATA: a folder of routing sets, each with skills.jsonl and cases.jsonl. Needs Linux, nginx and Node,
# and permission to make a user namespace, in which Restate runs with no network.
bench: $(VENV)/.dev .tools/litellm/bin/litellm .tools/fastmcp/bin/fastmcp .tools/restate/.installed ## Measure beside nginx, LiteLLM, FastMCP and Restate, then each interface
	$(VENV)/bin/python -m benchmarks.gateways
	$(VENV)/bin/python -m benchmarks.chat_streams
	$(VENV)/bin/python -m benchmarks.mcp_proxy
	$(VENV)/bin/python -m benchmarks.durable
	$(VENV)/bin/python -m benchmarks.streams
	$(VENV)/bin/python -m benchmarks.interfaces
	$(VENV)/bin/python -m benchmarks.catalogue_changes
	$(VENV)/bin/python -m benchmarks.limits
	$(VENV)/bin/python -m benchmarks.console
	$(if $(DATA),$(VENV)/bin/python -m benchmarks.end_to_end $(DATA)/clinc150)

bench-matching: $(VENV)/.dev .tools/fastmcp/bin/fastmcp ## Tool search beside FastMCP, calibration and dialogues. Needs DATA
	$(VENV)/bin/python -m benchmarks.matching_tools $(DATA) --fastmcp .tools/fastmcp/bin/python
	$(VENV)/bin/python -m benchmarks.matching_dialogues $(DATA)
	$(VENV)/bin/python -m benchmarks.matching_confidence $(DATA)

# Install scripts are not run, because one of them reports each install to its makers.
.tools/restate/.installed: requirements/restate/package-lock.json
	mkdir -p $(@D)
	cp requirements/restate/package*.json $(@D)
	cd $(@D) && npm ci --loglevel error --ignore-scripts
	@touch $@

.tools/fastmcp/bin/fastmcp: requirements/fastmcp.txt | $(UV)
	$(UV) venv --quiet --clear --python $(VENV) .tools/fastmcp
	$(UV) pip install --quiet --python .tools/fastmcp --require-hashes -r $<
	@touch $@

.tools/litellm/bin/litellm: requirements/litellm.txt | $(UV)
	$(UV) venv --quiet --clear --python $(VENV) .tools/litellm
	$(UV) pip install --quiet --python .tools/litellm --compile-bytecode --require-hashes -r $<
	@touch $@

clean:
	rm -rf $(VENV) .tools .aws-sam dist

-include aws.mk
