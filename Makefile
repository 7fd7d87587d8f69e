# Needs Python 3.11, make and g++. Everything else goes into .venv and .tools.
PYTHON ?= $(shell python3.11 -c '' 2>/dev/null && echo python3.11 || echo python3)

export PATH := $(CURDIR)/.venv/bin:$(CURDIR)/.tools/bin:$(PATH)
BIN := .venv/bin
VENV := .venv/.installed
DEMO := examples/extension
PARTS := first_submit incremental overhead endurance warm cold finishing wide many_headers fair_share \
	many_folders scale parser_speed network memory lost_worker slow_worker remote_steps kernel_threads \
	called_compiles simulator report_size

.PHONY: setup tools lint stubs dashboards test demo bench bench-parts soak workloads frameworks replay kernels gpu lock

setup: tools
	scripts/system-packages
	$(BIN)/python scripts/tools.py --modules .tools/modules

# Runs every time, because what is missing depends on PATH.
tools: $(VENV)
	$(BIN)/python scripts/tools.py .tools

$(VENV): requirements-dev.lock pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --compile -r requirements-dev.lock
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-deps --editable .
	$(BIN)/python -m compileall -q orchestrator workers
	touch $@

# Outside a git checkout ruff does not read .gitignore.
lint: $(VENV)
	$(BIN)/ruff check --extend-exclude .tools
	$(BIN)/ruff format --check --extend-exclude .tools
	$(BIN)/mypy
	$(BIN)/mypy scripts
	$(BIN)/lint-imports
	$(BIN)/python scripts/stubs.py --check
	$(BIN)/python scripts/dashboards.py --check

stubs: $(VENV)
	$(BIN)/python scripts/stubs.py

dashboards: $(VENV)
	$(BIN)/python scripts/dashboards.py

test: $(VENV)
	$(MAKE) -j2 --output-sync lint setup
	$(BIN)/pytest -n 2 --dist worksteal -m "not long"

# With no nvcc, the same build runs on a pinned toolchain.
demo: $(VENV)
	$(BIN)/python scripts/tools.py --demo .tools/demo
	$(BIN)/orch submit $(DEMO) --out $(DEMO)/dist/gpu-linux \
		--config $$(command -v nvcc >/dev/null && echo gpu-linux || echo gpu-pinned)
	$(BIN)/twine check --strict $(DEMO)/dist/gpu-linux/*.whl
	rm -rf .tools/demo/site
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-index --target .tools/demo/site \
		$(DEMO)/dist/gpu-linux/*.whl
	PYTHONPATH=.tools/demo/site $(BIN)/python -m tensorops.selftest
	.tools/demo/bin/cuobjdump --list-elf .tools/demo/site/tensorops/_C*.so

# A missed target fails either, but only after the rest has run.
bench: tools
	$(BIN)/python -m benchmarks.table $(if $(FRAMEWORKS),--folder $(FRAMEWORKS))

bench-parts: tools
	status=0; for name in $(PARTS); do \
		echo "== $$name"; $(BIN)/python -m benchmarks.$$name || status=1; \
	done; exit $$status

soak: setup
	$(BIN)/pytest -n 2 --dist worksteal -m long
	scripts/in-container tests/e2e/staleness -m 'not sandboxed' -k 'not bare_cluster'
	$(BIN)/python -m tests.soak.random_edits
	$(BIN)/python -m tests.soak.random_edits --remote --count 300
	$(BIN)/python -m tests.soak.chaos

workloads: tools
	$(BIN)/python -m benchmarks.parser_oracle
	$(BIN)/python -m benchmarks.real_projects
	$(BIN)/python -m benchmarks.wheels
	$(BIN)/python -m benchmarks.daily

# They need root, for a Debian system of their own. FRAMEWORKS=FOLDER says where it goes.
IN_SYSTEM = $(BIN)/python -m benchmarks.frameworks.system $(if $(FRAMEWORKS),--folder $(FRAMEWORKS))

frameworks: tools
	$(IN_SYSTEM) build

replay: tools
	$(IN_SYSTEM) replay

kernels: tools
	$(IN_SYSTEM) kernels

gpu: tools
	$(BIN)/python -m benchmarks.device

# Keeps the pins that still fit. Delete the lock first to upgrade them all.
lock: .tools/uv/bin/uv
	$< pip compile pyproject.toml --extra dev --no-header --no-annotate \
		--quiet --output-file requirements-dev.lock

.tools/uv/bin/uv:
	$(PYTHON) -m venv .tools/uv
	.tools/uv/bin/python -m pip install --quiet --disable-pip-version-check uv
