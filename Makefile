PYTHON_VERSION := $(shell cat .python-version)
CHECK_VERSION := -c 'import sys; sys.exit("%d.%d" % sys.version_info[:2] != "$(PYTHON_VERSION)")' 2>/dev/null
PYTHON ?= $(shell for candidate in python$(PYTHON_VERSION) python3 python $$(uv python find $(PYTHON_VERSION) 2>/dev/null); do \
	if $$candidate $(CHECK_VERSION); then echo $$candidate; break; fi; done)
BIN := .venv/bin
# One worker per core, with one thread each. A worker takes whole files, so module fixtures start once.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

.PHONY: install demo starter wheel serving-install lint check test

install: .venv/installed

.venv/installed: pyproject.toml .python-version
	$(if $(PYTHON),,$(error Python $(PYTHON_VERSION) not found: run `uv python install $(PYTHON_VERSION)` or install it from python.org, or pass PYTHON=/path/to/python))
	@$(BIN)/python $(CHECK_VERSION) || $(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --editable '.[dev,ray]'
	touch $@

demo: install
	$(BIN)/lesionlab demo --out runs/demo --overwrite

# DATA holds one directory per source. The times are those of the bundled weights, on a CPU.
STARTER_ARGUMENTS = $(addprefix $(DATA)/,ham10000 milk10k isic2020 acral archive-melanoma uda) --where 'diagnosis!=AIMP' \
	--merge scc=SCCKA --merge benign=BEN_OTH,INF,Scar --merge malignant=MAL_OTH --split 92/5/3

starter: install
	$(BIN)/lesionlab train $(STARTER_ARGUMENTS) --method pretraining --minutes 100 --out runs/starter-stage-1
	$(BIN)/lesionlab train $(STARTER_ARGUMENTS) --from runs/starter-stage-1 --plan tools/starter_plan.json --minutes 88 --out runs/starter
	mkdir -p runs/starter-0.4 && git archive efb9a49:src/lesionlab/starter | tar -x -C runs/starter-0.4
	$(BIN)/lesionlab train $(STARTER_ARGUMENTS) --from runs/starter-0.4 --plan tools/starter_fast_plan.json --minutes 28 --out runs/starter-fast
	for name in starter starter-fast; do \
		rm -r src/lesionlab/$$name && cp -r runs/$$name/model src/lesionlab/$$name && \
		sed '/^## Origin/,$$d' runs/$$name/model/card.md | cat tools/starter_card.md - > src/lesionlab/$$name/card.md || exit; done

# Builds the wheel, installs it, and runs it from outside the checkout.
wheel: install
	rm -rf dist
	$(BIN)/pip wheel --quiet --no-deps --wheel-dir dist .
	$(BIN)/python tools/check_install.py dist/*.whl --borrow

# Installs the wheel without torch, runs `predict` and `serve`, and checks the size.
serving-install: wheel
	$(BIN)/python tools/check_install.py dist/*.whl --serving

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

check: lint
	$(PYTEST) -m 'not slow'

test: lint wheel
	$(PYTEST)
