ENV := $(CURDIR)/.conda
STAMP := .conda/.installed
CONDA := $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))))
RANKS ?= 1
export PATH := $(ENV)/bin:$(PATH)

.PHONY: study test lint benchmark env

study: $(STAMP)
	mpirun -n $(RANKS) adr-inverse study --out out/study

test: lint
	pytest -q
	mpirun -n 2 pytest -q -m mpi -p no:cacheprovider

lint: $(STAMP)
	ruff check .
	ruff format --check .
	mypy
	lint-imports

benchmark: $(STAMP)
	python benchmarks/features.py

env: $(STAMP)

$(STAMP): environment.yml pyproject.toml
	@test -n "$(CONDA)" || { echo "Install micromamba, mamba or conda, then run make again." >&2; exit 1; }
	rm -rf "$(ENV)"
	"$(CONDA)" env create --yes --quiet --prefix "$(ENV)" --file environment.yml
	"$(ENV)/bin/python" -m pip install --quiet --no-deps --no-build-isolation --editable .
	"$(ENV)/bin/python" -m compileall -q adr_inverse
	touch "$@"
