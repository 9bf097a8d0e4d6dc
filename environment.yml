name: adr-inverse
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.13
  # The PDE stack. OpenBLAS is pinned because the solver would otherwise pick the slower BLIS.
  - fenics-dolfinx=0.11
  - mpich
  - petsc=*=real*
  - libblas=*=*openblas
  - python-gmsh=4.15
  - c-compiler
  # Inference, input and output.
  - numpy
  - scipy
  - pandas
  - pydantic
  - cyclopts
  - rich
  - meshio
  - openpyxl
  - h5netcdf
  - h5py
  - arviz-stats-core
  - matplotlib-base
  - jinja2
  - threadpoolctl
  - psutil
  - filelock
  - emcee
  - scikit-sparse
  # Tests and checks.
  - pip
  - hatchling
  - editables
  - pytest
  - pytest-timeout
  - hypothesis
  - mpmath
  - xarray
  - arviz
  - ruff
  - mypy
  - scipy-stubs
  - pandas-stubs
  - pip:
      - import-linter
