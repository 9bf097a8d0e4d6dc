ENV := $(CURDIR)/.conda
STAMP := .conda/.installed
LOCK := environment.linux-64.lock.yml
# The lock where there is one for the platform. `make PACKAGES=environment.yml` solves afresh.
PACKAGES := $(if $(filter Linux-x86_64,$(shell uname -s)-$(shell uname -m)),$(LOCK),environment.yml)
# `||` makes GNU make before 4.3 use a shell, which `command` needs. `conda init` sets the variables.
CONDA := $(shell command -v micromamba || command -v mamba || command -v conda || echo "$${MAMBA_EXE:-$$CONDA_EXE}")
CREATE = "$(or $(CONDA),$(error Install micromamba, mamba or conda, then run make again))" env create --yes --quiet
RANKS ?= 1
$(if $(word 2,$(CURDIR)),$(error conda's compilers fail under a path with a space. Move this folder))
export PATH := $(ENV)/bin:$(PATH)

.PHONY: study test lint benchmark env lock

study: $(STAMP)
	mpirun -n $(RANKS) adr-inverse study --out out/study

test: lint
	pytest -q -n 2 --dist loadfile
	mpirun -n 2 pytest -q -m mpi -p no:cacheprovider

lint: $(STAMP)
	ruff check .
	ruff format --check .
	mypy
	lint-imports

benchmark: $(STAMP)
	python benchmarks/features.py

env: $(STAMP)

$(STAMP): $(PACKAGES) pyproject.toml
	rm -rf "$(ENV)"
	$(CREATE) --prefix "$(ENV)" --file $(PACKAGES)
	"$(ENV)/bin/python" -m pip install --quiet --no-deps --no-build-isolation --editable .
	"$(ENV)/bin/python" -m compileall -q adr_inverse
	"$(ENV)/bin/python" scripts/compile.py
	touch "$@"

# Solved as for the oldest machine that the lock serves, whatever this one has.
lock:
	rm -rf "$(ENV)-lock"
	CONDA_OVERRIDE_GLIBC=2.28 CONDA_OVERRIDE_ARCHSPEC=x86_64 CONDA_OVERRIDE_CUDA= \
		$(CREATE) --prefix "$(ENV)-lock" --platform linux-64 --file environment.yml
	"$(ENV)-lock/bin/python" -I scripts/lock.py > "$(ENV)-lock/lock.yml"
	mv "$(ENV)-lock/lock.yml" $(LOCK)
	rm -rf "$(ENV)-lock"
