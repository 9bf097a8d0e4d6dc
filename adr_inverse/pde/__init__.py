"""The finite elements: DOLFINx assembles, PETSc solves, and the mesh is spread over the ranks."""

from importlib import import_module
from importlib.util import find_spec

from ..errors import SolverError

if find_spec("dolfinx") is None:
    raise SolverError(
        "This needs DOLFINx, which pip cannot install. Create the conda environment from the project's "
        "environment.yml (`make env`). Without it, adr_inverse.bayes and `run` on saved maps still work."
    )

# MPI must start before PETSc. PETSc's own handler would turn a request to terminate into a crash report.
import_module("mpi4py.MPI")
import_module("petsc4py").init(["adr-inverse", "-no_signal_handler"])
