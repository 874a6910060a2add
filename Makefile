# make run    set up, and simulate a bundled trace
# make test   set up, lint, check types and imports, and run the tests
#             MEASURE=1 also installs torch, FlashInfer and Transformers, whose tests are otherwise skipped
#             SHARED=FOLDER also runs the tests that read files which are not ours to ship
#             WHEEL=FILE also runs those that read the wheel which the bundled tables come from
# make oracles  install vLLM and SGLang for a CPU (2 GB, Python 3.11), and check against them

PYTHON ?= python3
BIN := .venv/bin
ENGINES := .venv/engines
SOURCES := $(shell find servesim model_specs kernels traces -type f -not -name '*.pyc')
PYTEST := $(CURDIR)/$(BIN)/pytest -q -n auto --maxprocesses 8 --dist worksteal

.PHONY: run test oracles

run: .venv/.installed
	mkdir -p out
	$(BIN)/servesim simulate --model llama-3.1-8b --gpu h100 --trace chat \
		--json out/result.json --requests out/requests.csv --plot out/run.png

test: .venv/.installed-dev $(if $(MEASURE),.venv/.installed-measure)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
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

# The installed copy is compiled where there is a C compiler. Tests run on it and on the plain source.
.venv/.installed: pyproject.toml hatch_build.py $(SOURCES)
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q .
	touch $@

.venv/.installed-dev: pyproject.toml hatch_build.py $(SOURCES)
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q '.[dev,cluster]'
	touch $@ .venv/.installed

# FlashInfer's own requirements are gigabytes of CUDA libraries, which its tests here never load.
.venv/.installed-measure: | .venv/.installed-dev
	$(BIN)/pip install -q torch==2.13.0 transformers==5.27.1
	$(BIN)/pip install -q apache-tvm-ffi nvidia-ml-py requests einops ninja tqdm
	$(BIN)/pip install -q --no-deps --no-compile flashinfer-python==0.7.8.post1
	touch $@
