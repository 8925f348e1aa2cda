PYTHON ?= $(shell command -v python3.11 || command -v python3)
UV ?= $(shell command -v uv || echo .uv/bin/uv)
BIN := .venv/bin
NEWEST = $(shell $(BIN)/python -c 'from gen.run.releases import table; print(table().newest)')
# A worker takes about 2 GB. It gets its tests in the order of a plain run.
WORKERS ?= $(shell nproc | awk '{ print ($$1 < 8 ? $$1 : 8) }')
PARALLEL = -n $(WORKERS) --dist loadgroup --no-loadscope-reorder
# uv compiles nothing, so without cached bytecode every import of vLLM takes twice as long.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: check test test-serve test-gpu test-browser test-ray test-installed matrix lint lint-workflows generate bench

check: .venv/.checker
	$(BIN)/python -m model.check

# The second run has only tests of connectors, so it can enter the namespace that Mooncake needs.
test: .venv/.vllm
	$(BIN)/python -m pytest $(PARALLEL) -m "not connector"
	$(BIN)/python -m pytest $(PARALLEL) -m connector $(CONNECTOR_ARGS)

test-serve: .venv/.vllm
	$(BIN)/python -m pytest tests/generated --kv-stack serve
	$(BIN)/python -m pytest tests/serve

test-gpu: .venv/.vllm
	$(BIN)/python -m pytest tests/gpu
	$(BIN)/python -m pytest tests/generated --kv-device cuda
	$(BIN)/python -m pytest tests/generated --kv-device cuda --kv-stack serve

test-browser: .venv/.checker build/mermaid/mermaid.min.js
	$(UV) pip install --quiet --python $(BIN)/python --editable ".[browser]"
	$(BIN)/python -m pytest tests/browser

# In an environment of its own, so that the other tests show that nothing else needs Ray.
test-ray: | $(filter .uv/%,$(UV))
	$(UV) venv --quiet --clear --python $(PYTHON) build/ray
	$(UV) pip install --quiet --python build/ray/bin/python --editable ".[ray]" hypothesis psutil pytest
	build/ray/bin/python -m pytest tests/model/test_ray.py

test-installed: .venv/.vllm
	$(BIN)/python -m pytest tests/installed tests/review/real_trees.py tests/findings/patches.py

build/mermaid/mermaid.min.js:
	mkdir -p $(@D)
	cd $(@D) && tar xzf "$$(npm pack --silent mermaid@13.0.0)" --strip-components=2 package/dist/$(@F)

matrix: .venv/.checker
	$(BIN)/python -m gen.matrix

lint: .venv/.vllm
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lint-workflows: build/actionlint
	PATH="$(CURDIR)/$</bin:$$PATH" actionlint docs/workflows/*.yml

build/actionlint:
	micromamba create --quiet --yes --prefix $(CURDIR)/$@ --channel conda-forge actionlint shellcheck

generate: .venv/.checker
	rm -rf build/traces build/tours build/timing
	$(BIN)/python -m model.check --out build/traces --tours build/tours
	$(BIN)/python -m kvspec.timing --examples --out build/timing
	rm -rf spec/traces spec/tours spec/timing
	cp -r build/traces build/tours build/timing spec
	$(BIN)/python -m gen
	sed -i -E 's/"vllm==[^"]+"/"vllm==$(NEWEST)"/' pyproject.toml

bench: .venv/.vllm
	$(BIN)/python -m tests.bench.figures

# uv, because pip cannot resolve vLLM's requirements.
.uv/bin/uv:
	$(PYTHON) -m venv .uv
	.uv/bin/python -m pip install --quiet --disable-pip-version-check uv

$(BIN)/python: | $(filter .uv/%,$(UV))
	$(UV) venv --quiet --python $(PYTHON) .venv

.venv/.checker: pyproject.toml | $(BIN)/python $(filter .uv/%,$(UV))
	$(UV) pip install --quiet --python $(BIN)/python --editable .
	touch $@

.venv/.vllm: pyproject.toml | $(BIN)/python $(filter .uv/%,$(UV))
	$(UV) pip install --quiet --python $(BIN)/python --editable ".[vllm,dev]"
	touch $@ .venv/.checker
