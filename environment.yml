# The one list to edit. `make lock` solves it into the lock file; platforms with no lock install from it.
name: adr-inverse
channels:
  - conda-forge
dependencies:
  - python>=3.12,<3.14
  # The PDE stack. The solver would otherwise pick the slower BLIS, and a CAD kernel with video codecs.
  - fenics-dolfinx>=0.11,<0.12
  - mpich>=4.3,<6
  - mpi4py>=4,<5
  - petsc=*=real*
  - petsc4py>=3.24,<3.26
  - libblas=*=*openblas
  - scikit-sparse>=0.5,<0.6
  - python-gmsh>=4.15,<4.16
  - occt=*=novtk*
  - vtk-base>=9.6,<10
  - c-compiler
  # Inference, input and output, with the bounds of pyproject.toml.
  - beautifulsoup4>=4.13,<5
  - cyclopts>=4,<5
  - flopy>=3.9,<4
  - h5netcdf>=1.3,<2
  - h5py>=3.11,<4
  - jinja2>=3.1,<4
  - matplotlib-base>=3.8.4,<4
  - meshio>=5.3.5,<6
  - numba>=0.64,<1
  - numpy>=2,<3
  - openpyxl>=3.1.5,<4
  - pandas>=3,<4
  - pint>=0.24.4,<1
  - psutil>=5.9.4,<8
  - pydantic>=2.10,<3
  - pyproj>=3.7,<4
  - scipy>=1.15,<2
  - threadpoolctl>=3.5,<4
  # Tests and checks.
  - arviz>=1,<2
  - editables
  - hatchling>=1.27,<2
  - hypothesis>=6.100,<7
  - modflow6>=6.6,<7
  - mpmath>=1.3,<2
  - mypy>=1.20,<2
  - pandas-stubs
  - pip
  - pytest>=8,<10
  - pytest-timeout>=2.3,<3
  - pytest-xdist>=3.6,<4
  - pyyaml>=6,<7
  - ruff>=0.16,<0.17
  - scipy-stubs
  - xarray>=2024.11
  - pip:
      - import-linter>=2.5,<3
