# Each target makes the virtual environment that it needs.
PYTHON ?= python3
DEV := .venv/bin
DEMO := .venv-demo/bin
COMPILE := $(DEV)/python -m compileall -qq -x '/tests/|/transformers/models/'

.PHONY: demo test lint docs bench studies gpu figures installs fuzz

demo: .venv-demo/installed
	$(DEMO)/diversa demo

test: .venv/installed
	OMP_NUM_THREADS=1 $(DEV)/pytest -q --numprocesses 2 --dist worksteal

lint: .venv/installed
	$(DEV)/ruff check .
	$(DEV)/ruff format --check .
	$(DEV)/mypy
	$(DEV)/lint-imports

# Writes the manual to site/. Its search needs a server: python -m http.server --directory site
docs: .venv/installed
	$(DEV)/python docs/scripts/options.py
	NO_MKDOCS_2_WARNING=1 $(DEV)/mkdocs build --strict

# For some cases only: make bench CASES="cosine rbf"
bench: .venv/installed
	$(DEV)/python -m benchmarks $(CASES)

# Runs each study under experiments/ in its quick mode.
studies: .venv/installed
	$(DEV)/pytest -q experiments/test_studies.py

# Checks a GPU against the CPU, and times it. For another than cuda: make gpu DEVICE=mps
gpu: .venv/installed
	$(DEV)/python -m benchmarks.gpu $(DEVICE)

# Mutates every kind of file, for far longer than the tests do: make fuzz MINUTES=30
fuzz: .venv/installed
	$(DEV)/python -m tests.data.fuzz $(MINUTES)

# For some ways only: make installs WAYS="wheel oldest"
installs:
	.ci/installs $(WAYS)

figures: .venv/installed
	$(DEV)/python docs/scripts/shapes.py
	$(DEV)/python examples/sampler.py docs/images/sampler.png
	$(DEV)/python docs/scripts/screenshot.py

.venv-demo/installed: pyproject.toml
	$(PYTHON) -m venv .venv-demo
	$(DEMO)/pip install --quiet --editable .
	touch $@

# PyTorch comes first, so that nothing else can pull in another build of it.
# pip would compile every file, on one core. compileall does PyTorch while pip works, and the rest
# on all cores. It leaves out the packages' own tests, and the hundreds of models in transformers.
# Its status is ignored, since some packages hold files for a later Python.
.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(DEV)/pip install --quiet --no-compile torch==2.13.0
	$(COMPILE) .venv/lib/*/site-packages/torch .venv/lib/*/site-packages/sympy & \
	$(DEV)/pip install --quiet --no-compile --editable ".[dev]" && wait
	$(COMPILE) -j 0 .venv/lib src || true
	touch $@
