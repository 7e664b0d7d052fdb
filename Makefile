PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install demo test lint pins

install: $(INSTALLED)

$(INSTALLED): requirements/dev.txt setup.cfg
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-deps -r requirements/dev.txt
	$(BIN)/python -m pip install --quiet --no-deps --no-build-isolation --editable .
	@# mypy and editors cannot follow setup.cfg's package_dir, so give them the installed layout as links.
	mkdir -p .venv/links/shardwright
	for folder in schemas pipelines trainer; do ln -sfn ../../../$$folder .venv/links/shardwright/$$folder; done
	touch $@

demo: install
	$(BIN)/python examples/python_prose.py demo/text
	$(BIN)/prep build-vocab demo/text/train --output demo/vocab.txt --max-size 8000
	$(BIN)/prep to-tfrecord --input train=demo/text/train --input dev=demo/text/dev --output demo/prose \
		--vocab demo/vocab.txt --sentences --documents blank-line --max-length 30 --overwrite
	$(BIN)/trainer run --manifest demo/prose/manifest.json --run-dir demo/run --epochs 3
	$(BIN)/trainer evaluate --run-dir demo/run

test: install
	$(BIN)/pytest -n 2 --dist worksteal

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/hadolint docker/*.Dockerfile

# Needs uv on the PATH. Existing pins are kept; delete the file first to upgrade them all.
pins:
	uv pip compile setup.cfg requirements/tools.in --extra gcp --extra dask --extra tokenizers \
		--python-version 3.11 --no-header --no-annotate --quiet --output-file requirements/dev.txt
	echo 'tensorflow[and-cuda]' | uv pip compile - --constraint requirements/dev.txt --python-platform linux \
		--python-version 3.11 --no-header --no-annotate --quiet | grep '^nvidia' > requirements/cuda.txt
