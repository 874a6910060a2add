# make run    set up, and simulate a bundled trace
# make test   set up, lint, check types and imports, and run the tests
#             MEASURE=1 also installs torch and FlashInfer, whose tests are otherwise skipped
#             SHARED=FOLDER also runs the tests that read files which are not ours to ship

PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test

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
	$(BIN)/pytest -q -n auto --maxprocesses 8 --dist worksteal $(if $(SHARED),--shared=$(SHARED))

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e .
	touch $@

.venv/.installed-dev: .venv/.installed
	$(BIN)/pip install -q -e '.[dev,cluster]'
	touch $@

# FlashInfer's own requirements are gigabytes of CUDA libraries, which its tests here never load.
.venv/.installed-measure: .venv/.installed
	$(BIN)/pip install -q torch==2.13.0
	$(BIN)/pip install -q apache-tvm-ffi nvidia-ml-py requests einops ninja tqdm
	$(BIN)/pip install -q --no-deps --no-compile flashinfer-python==0.7.8.post1
	touch $@
