"""The finite elements: DOLFINx assembles, PETSc solves, and the mesh is spread over the ranks."""

from importlib import import_module
from importlib.util import find_spec

from ..errors import not_installed

if find_spec("dolfinx") is None:
    raise not_installed(
        "This needs DOLFINx, which pip cannot install; only adr_inverse.bayes, adr_inverse.design and `run` "
        "on saved maps work without it."
    )

# MPI must start before PETSc. PETSc's own handler would turn a request to terminate into a crash report.
import_module("mpi4py.MPI")
import_module("petsc4py").init(["adr-inverse", "-no_signal_handler"])
