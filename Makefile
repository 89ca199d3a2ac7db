PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
INSTALL := $(BIN)/python -m pip install -c constraints.txt
KERNELS := $(wildcard kernels/src/*.* kernels/src/*/*.*)

ISOLATED := HF_HUB_OFFLINE=1 unshare --user --map-root-user --net

.PHONY: serve test lint generate test-reference test-install test-memory test-vllm record-vllm test-cluster
.PHONY: test-agents test-gpu test-slow test-models test-sanitizers soak bench bench-kernels bench-jobs bench-labels bench-extract bench-profile bench-quants bench-warm bench-images bench-adapters bench-vllm bench-cluster
.PHONY: bench-match bench-themes bench-decisions bench-limits bench-offload bench-drafts bench-start bench-openvino

serve:
	@VENV=$(VENV) $(PYTHON) scripts/serve.py $(ARGS)

# The tests start hundreds of processes, which must not each compile the source.
test: $(VENV)/installed-dev
	$(BIN)/python -m compileall -q src
	$(BIN)/pytest -n auto --dist loadfile --no-loadscope-reorder $(ARGS)

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run --Werror $(KERNELS) $(wildcard kernels/tests/*.cpp kernels/tests/*.h kernels/tests/*/*.h)
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python scripts/generate.py --check

generate: $(VENV)/installed
	$(BIN)/python scripts/generate.py

test-reference: $(VENV)/installed-dev
	$(INSTALL) -e '.[reference]'
	$(BIN)/pytest -m 'reference and not models' -s $(ARGS)

test-slow: $(VENV)/installed-dev
	$(BIN)/pytest -n auto --dist loadfile -m slow $(ARGS)

test-gpu: $(VENV)/installed-dev
	$(BIN)/python -m tests.gpu $(ARGS)

test-models: $(VENV)/installed-dev
	$(INSTALL) -e '.[reference]'
	$(BIN)/pytest -m models -s $(ARGS)

test-install: $(VENV)/installed-dev
	$(BIN)/pytest -m install $(ARGS)

test-memory: $(VENV)/installed-dev
	$(BIN)/pytest -m memory -s $(ARGS)

test-sanitizers: $(VENV)/installed-dev
	$(BIN)/pytest -m sanitizers $(ARGS)

test-vllm: $(VENV)/installed-dev
	$(BIN)/pytest -m vllm $(ARGS)

record-vllm: $(VENV)/installed-dev
	RECORD_FROM="$${MAKEWAY_VLLM:-vllm}" $(BIN)/pytest -k recorded-vllm tests/backends/test_contract.py

test-agents: $(VENV)/installed-dev
	$(BIN)/python -m tests.support.agents
	$(ISOLATED) $(BIN)/pytest -m agents -s $(ARGS)

test-cluster: $(VENV)/installed-cluster
	$(ISOLATED) $(BIN)/pytest -m cluster $(ARGS)

soak: $(VENV)/installed-dev
	$(BIN)/python -m benchmarks.soak $(ARGS)
	$(BIN)/python -m benchmarks.kills $(ARGS)

bench: $(VENV)/installed-dev
	$(BIN)/python -m benchmarks $(ARGS)

bench-jobs: $(VENV)/installed-dev
	$(BIN)/python -m benchmarks.jobs $(ARGS)

bench-labels: $(VENV)/installed-dev
	$(BIN)/python -m benchmarks.labels $(ARGS)

bench-extract: $(VENV)/installed-dev
	$(BIN)/python -m benchmarks.extract $(ARGS)

bench-match: $(VENV)/installed-dev
	$(BIN)/python -m benchmarks.match $(ARGS)

bench-themes: $(VENV)/installed-dev
	$(BIN)/python -m benchmarks.themes $(ARGS)

bench-decisions: $(VENV)/installed-dev
	$(BIN)/python -m benchmarks.decisions $(ARGS)

bench-kernels: $(VENV)/installed-dev
	$(BIN)/python -m benchmarks.kernels $(ARGS)

bench-profile: $(VENV)/installed-dev
	$(BIN)/python -m benchmarks.profile $(ARGS)

bench-limits: $(VENV)/installed-dev
	$(BIN)/python -m benchmarks.limits $(ARGS)

bench-offload: $(VENV)/installed-dev
	$(BIN)/python -m benchmarks.offload $(ARGS)

bench-drafts: $(VENV)/installed-dev
	$(BIN)/python -m benchmarks.drafts $(ARGS)

bench-start: $(VENV)/installed-dev
	$(BIN)/python -m benchmarks.start $(ARGS)

bench-openvino: $(VENV)/installed-dev build/openvino/installed
	$(BIN)/python -m benchmarks.openvino $(ARGS)

build/openvino/installed:
	$(PYTHON) -m venv build/openvino
	build/openvino/bin/python -m pip install $$(grep '^torch==' constraints.txt) openvino-genai 'optimum-intel[openvino]'
	build/openvino/bin/python -m pip uninstall -y torchvision  # Unused, and may not suit that torch.
	touch $@

bench-warm: $(VENV)/installed-dev
	$(BIN)/python -m benchmarks.warm_start $(ARGS)

bench-images: $(VENV)/installed-dev
	$(BIN)/python -m benchmarks.images $(ARGS)

bench-adapters: $(VENV)/installed-dev
	$(BIN)/python -m benchmarks.adapters $(ARGS)

bench-quants: $(VENV)/installed-dev
	$(BIN)/python -m benchmarks.quants $(ARGS)

bench-vllm: $(VENV)/installed-dev
	$(BIN)/python -m benchmarks.vllm $(ARGS)

bench-cluster: $(VENV)/installed-cluster
	$(ISOLATED) $(BIN)/python -m benchmarks.cluster $(ARGS)

# Tests and benchmarks compile llama.cpp for this CPU, as llama-server is.
$(VENV)/installed: pyproject.toml constraints.txt kernels/CMakeLists.txt $(KERNELS)
	$(PYTHON) scripts/make_venv.py $(VENV)
	$(BIN)/python scripts/install_llama.py
	$(INSTALL) -e .
	touch $@

$(VENV)/installed-dev: $(VENV)/installed
	$(BIN)/python scripts/install_llama.py
	$(INSTALL) -e '.[dev]'
	touch $@

# The model is fetched now, because Ray runs where there is no network.
$(VENV)/installed-cluster: $(VENV)/installed-dev
	$(INSTALL) -e '.[cluster]'
	$(BIN)/makeway pull HuggingFaceTB/SmolLM2-135M-Instruct
	touch $@
