# The AWS side. The SAM CLI and MiniStack each get an environment of their own under .tools.

export SAM_CLI_TELEMETRY := 0
SAM := .tools/sam/bin/sam
LAMBDA_PYTHON := .tools/python/bin/python
MINISTACK := .tools/ministack/bin/ministack

.PHONY: build validate invoke test-stack emulated-build lock-aws mesh-layer semantic-layer

validate: $(SAM) ## Lint the SAM templates
	$(SAM) validate --lint --region us-east-1
	cd layers/semantic && ../../$(SAM) validate --lint --region us-east-1

build: $(SAM) ## Build the functions and the layer into .aws-sam/build
	$(SAM) build

FUNCTION ?= ingest
EVENT ?= events/delegate.json
invoke: emulated-build ## Run a built function on an event, without Docker: FUNCTION=, EVENT=
	$(VENV)/bin/python -m tests.aws.invoke $(FUNCTION) $(EVENT)

STACK_TESTS ?= tests/aws tests/docs tests/delivery/test_drill.py
test-stack: emulated-build ## Deploy to MiniStack on loopback, and test through the stage's URL
	$(VENV)/bin/pytest -q -m stack $(STACK_TESTS)

# MiniStack runs functions as processes of this machine. Only x86-64 Linux can run the real build.
ifeq ($(shell uname -sm),Linux x86_64)
emulated-build: build $(MINISTACK) $(VENV)/.dev
else
export EMULATED_BUILD := .aws-sam/host
emulated-build: $(SAM) $(MINISTACK) $(VENV)/.dev
	LAYER_PLATFORM= $(SAM) build --build-dir $(EMULATED_BUILD)
endif

lock-aws: $(UV) ## Pin the tools and the optional layer
	echo aws-sam-cli | $(PIN) - -o requirements/sam.txt
	printf 'ministack\naws-sam-translator\nawscli\n' | $(PIN) - -o requirements/ministack.txt
	printf 'onnxruntime\ntokenizers\n' | $(PIN) --no-deps -c requirements/dev.txt - \
	  -o requirements/semantic-layer.txt

# Lambda's Python. uv takes it from PATH or pyenv, and otherwise downloads it.
$(LAMBDA_PYTHON): | $(UV)
	PYENV_VERSION=3.13 $(UV) venv --quiet --clear --python 3.13 .tools/python

$(SAM): requirements/sam.txt
$(MINISTACK): requirements/ministack.txt
$(SAM) $(MINISTACK): | $(LAMBDA_PYTHON)
	$(UV) venv --quiet --clear --python $(LAMBDA_PYTHON) $(dir $(@D))
	$(UV) pip install --quiet --python $(@D)/python --require-hashes -r $<
	@touch $@

# What follows is called by `sam build`, through layers/Makefile.

LAYER_PLATFORM ?= --python-platform x86_64-manylinux_2_34
LAYER := "$(ARTIFACTS_DIR)/python"
INTO_LAYER := --quiet --python $(LAMBDA_PYTHON) --target $(LAYER)
INSTALL := $(UV) pip install $(INTO_LAYER) $(LAYER_PLATFORM) --no-deps --link-mode copy
# Lambda cannot write bytecode, and a zip file does not keep the times that would validate it.
COMPILE := $(LAMBDA_PYTHON) -m compileall -q -f -j 0 --invalidation-mode unchecked-hash \
  -s "$(ARTIFACTS_DIR)" -p /opt $(LAYER)
# Packages, and parts of packages, that no function imports. `make test-stack` checks it.
NOT_ON_LAMBDA := annotated-doc httptools markdown-it-py mdurl prometheus-client \
  pycparser pygments rich shellingham typer uvloop
UNUSED := cffi pydantic/v1 numpy/f2py numpy/_core/include numpy/_core/_simd.* numpy/testing \
  numpy/fft numpy/polynomial numpy/random aiohttp/_websocket/reader_c.* intentmesh/sdk \
  intentmesh/cli intentmesh/demo aws_lambda_powertools/event_handler boto3/data \
  $(addprefix aws_lambda_powertools/utilities/,auth batch circuit_breaker data_* feature_flags \
    idempotency kafka parser streaming)
AWS_SERVICES := bedrock-runtime dynamodb events lambda s3 secretsmanager sqs ssm sts

mesh-layer: $(LAMBDA_PYTHON)
	$(INSTALL) --only-binary :all: --require-hashes -r requirements/runtime.txt
	$(UV) pip uninstall $(INTO_LAYER) $(NOT_ON_LAMBDA)
	$(UV) build --quiet --wheel --python $(LAMBDA_PYTHON) --build-constraints requirements/demo.txt \
	  --out-dir $(LAYER)/wheel
	$(INSTALL) $(LAYER)/wheel/*.whl
	cd $(LAYER) && rm -rf bin wheel .lock *.dist-info/RECORD *.dist-info/direct_url.json $(UNUSED)
	find $(LAYER)/botocore/data -mindepth 1 -maxdepth 1 -type d $(AWS_SERVICES:%=! -name %) \
	  -exec rm -r {} +
	find $(LAYER) \( -name tests -o -name sboms -o -name '*.pyi' -o -name '*.[ach]' -o -name '*.p[xy][dx]' \) \
	  -prune -exec rm -r {} +
	$(COMPILE)

# MODEL_OPTIONS chooses another model: MODEL_OPTIONS="--model OWNER/NAME --file onnx/model.onnx"
semantic-layer: $(LAMBDA_PYTHON) $(VENV)/.dev
	$(INSTALL) --only-binary :all: --require-hashes -r requirements/semantic-layer.txt
	cd $(LAYER) && rm -rf bin .lock onnxruntime/transformers onnxruntime/quantization onnxruntime/tools
	$(VENV)/bin/python -m intentmesh.encoders.fetch "$(ARTIFACTS_DIR)/models" $(MODEL_OPTIONS)
	$(COMPILE)
