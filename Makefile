# make run    set up, and simulate a bundled trace
# make test   set up, lint, check types and imports, and run the tests
#             MEASURE=1 also installs torch, FlashInfer and Transformers, whose tests are otherwise skipped
#             SHARED=FOLDER also runs the tests that read files which are not ours to ship
#             WHEEL=FILE also runs those that read the wheel which the bundled tables come from
# make oracles  install vLLM and SGLang for a CPU (2 GB, Python 3.11), and check against them

PYTHON ?= python3
BIN := .venv/bin
ENGINES := .venv/engines
SOURCES := pyproject.toml hatch_build.py \
	$(shell find servesim model_specs kernels traces -type f -not -name '*.pyc')
TOOLS := .venv/.installed-dev $(if $(MEASURE),.venv/.installed-measure)
PYTEST := $(CURDIR)/$(BIN)/pytest -q -n auto --maxprocesses 8 --dist worksteal

.PHONY: run test lint pytest oracles

run: .venv/.installed
	mkdir -p out
	$(BIN)/servesim simulate --model llama-3.1-8b --gpu h100 --trace chat \
		--json out/result.json --requests out/requests.csv --plot out/run.png

test: lint pytest

lint: $(TOOLS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The wheel is compiled where there is a C compiler. Tests run on it and on the plain source.
# It is installed after the tools, as two pips must not write to one environment at once.
pytest: $(TOOLS) build/dist
	$(MAKE) .venv/.installed
	$(BIN)/python -m compileall -q servesim
	rm -rf build/tests && mkdir -p build && cp -r tests build/
	cd build && $(PYTEST) -c /dev/null --rootdir . --import-mode=importlib -o pythonpath=$(CURDIR)/build tests/engine
	$(PYTEST) $(if $(SHARED),--shared=$(SHARED)) $(if $(WHEEL),--wheel=$(WHEEL))

oracles: .venv/.installed-dev $(ENGINES)/.installed
	$(BIN)/pytest -q -s tests/oracles --engines=$(ENGINES)/bin/python

# The engines' own requirements are gigabytes of CUDA libraries, and conflict with each other.
$(ENGINES)/.installed: tests/oracles/requirements.txt
	$(PYTHON) -m venv $(ENGINES)
	$(ENGINES)/bin/pip install -q -r $<
	$(ENGINES)/bin/pip install -q --no-deps vllm==0.36.0 sglang==1.0.1 xgrammar==0.2.9 apache-tvm-ffi==0.1.11
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv .venv

build/dist: $(SOURCES) | $(BIN)/pip
	rm -rf $@
	$(BIN)/pip wheel -q --no-deps --wheel-dir $@ .

# The first line replaces an installed copy of the same version. The second adds the requirements.
.venv/.installed: build/dist | $(BIN)/pip
	$(BIN)/pip install -q --force-reinstall --no-deps $</*.whl
	$(BIN)/pip install -q $</*.whl
	touch $@

# This step is for the requirements, so that `make -j2` can compile the wheel meanwhile.
.venv/.installed-dev: pyproject.toml | $(BIN)/pip
	SERVESIM_COMPILE=0 $(BIN)/pip install -q '.[dev,cluster]'
	rm -f .venv/.installed
	touch $@

# FlashInfer's own requirements are gigabytes of CUDA libraries, which its tests here never load.
.venv/.installed-measure: | .venv/.installed-dev
	$(BIN)/pip install -q torch==2.13.0 transformers==5.27.1
	$(BIN)/pip install -q apache-tvm-ffi nvidia-ml-py requests einops ninja tqdm
	$(BIN)/pip install -q --no-deps --no-compile flashinfer-python==0.7.8.post1
	touch $@
