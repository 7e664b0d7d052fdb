PYTHON ?= python3
MICROMAMBA ?= micromamba
# A network namespace that has nothing but loopback. Set it to nothing on a system that has no namespaces.
LOOPBACK_ONLY ?= unshare --map-root-user --net sh -c 'ip link set lo up && exec "$$@"' --
BIN := .venv/bin
INSTALLED := .venv/.installed
READER_PIP := .venv-reader/bin/python -m pip install --quiet --no-compile
READER_PYTEST := .venv-reader/bin/pytest --confcutdir tests/frameworks

# Without bytecode, each process that a test starts would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo docs test test-slow test-tokenizers test-reader test-cloud test-images lint bench gpu-check pins

install: $(INSTALLED)

$(INSTALLED): $(wildcard requirements/*.txt) setup.cfg
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-deps --no-compile -r requirements/dev.txt
	@# pip would compile on one core. Like pip, this passes over the few files that are not valid Python.
	-$(BIN)/python -m compileall -qq -j 0 .venv/lib
	$(BIN)/python -m pip install --quiet --no-deps --no-build-isolation --editable .
	@# mypy and editors cannot follow setup.cfg's package_dir, so give them the installed layout as links.
	mkdir -p .venv/links/shardwright
	for folder in schemas reader pipelines trainer; do ln -sfn ../../../$$folder .venv/links/shardwright/$$folder; done
	touch $@

demo: install
	$(BIN)/python examples/python_prose.py demo/text
	$(BIN)/prep build-vocab demo/text/train --output demo/vocab.txt --max-size 8000
	$(BIN)/prep to-tfrecord --input train=demo/text/train --input dev=demo/text/dev --output demo/prose \
		--vocab demo/vocab.txt --sentences --documents blank-line --max-length 30 --overwrite
	$(BIN)/trainer run --manifest demo/prose/manifest.json --run-dir demo/run --epochs 3
	$(BIN)/trainer evaluate --run-dir demo/run

test: install
	$(BIN)/pytest -n 2 --dist worksteal -m "not slow"

# Processes, clusters, devices and whole examples.
test-slow: install
	$(BIN)/pytest -n 2 --dist worksteal -m slow

# The tests of tokenizers again, with the 0.2x line of that library in front of the pinned 1.x.
test-tokenizers: install
	$(BIN)/python -m pip install --quiet --no-deps --upgrade --target .venv/tokenizers-0 -r requirements/tokenizers-0.txt
	PYTHONPATH=$(CURDIR)/.venv/tokenizers-0 $(BIN)/pytest -n 2 tests/pipelines/text tests/pipelines/build/test_documents.py \
		tests/pipelines/build/stages/test_chats.py

# The reader alone, installed as docs/guide/reading.md says, and then with PyTorch, JAX and Grain. `install` gives it `prep`.
test-reader: install
	$(PYTHON) -m venv --clear .venv-reader
	$(READER_PIP) ./reader-only pytest pytest-timeout --constraint requirements/dev.txt
	.venv-reader/bin/python -m pip check
	$(READER_PYTEST) tests/frameworks/test_install.py
	$(READER_PIP) -r requirements/frameworks.txt
	$(READER_PYTEST) tests/frameworks

.seaweedfs/bin/weed:
	$(MICROMAMBA) create --yes --quiet --prefix $(CURDIR)/.seaweedfs --channel conda-forge seaweedfs=4.18

# A real S3 server and the Cloud Storage emulator, which the tests start on loopback.
test-cloud: install .seaweedfs/bin/weed
	$(LOOPBACK_ONLY) $(BIN)/pytest -n 2 --dist worksteal tests/cloud

test-images: install
	$(BIN)/pytest -n 2 tests/images

docs: install
	$(BIN)/python docs/generate.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/hadolint docker/*.Dockerfile

# The peers need another TensorFlow than ours, so they get an environment of their own.
.venv-peers/.installed: requirements/peers.txt requirements/peers-bare.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python -m pip install --quiet --no-deps -r requirements/peers.txt -r requirements/peers-bare.txt
	touch $@

.venv-loaders/.installed: requirements/reader.txt requirements/frameworks.txt requirements/loaders.txt
	$(PYTHON) -m venv .venv-loaders
	.venv-loaders/bin/python -m pip install --quiet -r requirements/reader.txt -r requirements/loaders.txt
	.venv-loaders/bin/python -m pip install --quiet --no-deps --editable .
	touch $@

.venv-tokenizing/.installed: requirements/tokenizing.txt
	$(PYTHON) -m venv .venv-tokenizing
	.venv-tokenizing/bin/python -m pip install --quiet -r requirements/tokenizing.txt
	touch $@

.venv-fastest/.installed: requirements/fastest.txt
	$(PYTHON) -m venv .venv-fastest
	.venv-fastest/bin/python -m pip install --quiet -r requirements/fastest.txt
	touch $@

.venv-tuning/.installed: requirements/reader.txt requirements/tuning.txt
	$(PYTHON) -m venv .venv-tuning
	.venv-tuning/bin/python -m pip install --quiet -r requirements/reader.txt -r requirements/tuning.txt
	.venv-tuning/bin/python -m pip install --quiet --no-deps --editable .
	touch $@

bench: install $(foreach each,peers fastest loaders tokenizing tuning,.venv-$(each)/.installed) .seaweedfs/bin/weed
	$(if $(DATA),,$(error Give the folder of real data, as in: make bench DATA=FOLDER))
	$(BIN)/python benchmarks/run.py $(DATA) $(ARGS)

# CUDA's libraries take some gigabytes, so they are installed only here, and only where there is a driver.
gpu-check: install
	if command -v nvidia-smi > /dev/null; then $(BIN)/python -m pip install --quiet --no-deps -r requirements/cuda.txt; fi
	$(BIN)/python benchmarks/gpu_check.py $(ARGS)

# Needs uv on the PATH. Existing pins are kept; delete the file first to upgrade them all.
pins:
	uv pip compile setup.cfg requirements/tools.in --extra gcp --extra dask --extra tokenizers \
		--python-version 3.11 --no-header --no-annotate --quiet --output-file requirements/dev.txt
	echo 'tensorflow[and-cuda]' | uv pip compile - --constraint requirements/dev.txt --python-platform linux \
		--python-version 3.11 --no-header --no-annotate --quiet | grep '^nvidia' > requirements/cuda.txt
	uv pip compile requirements/peers.in --python-version 3.11 --no-header --no-annotate --quiet \
		--output-file requirements/peers.txt
