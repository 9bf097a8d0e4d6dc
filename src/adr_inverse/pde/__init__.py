"""The finite elements: DOLFINx assembles, PETSc solves, and the mesh is spread over the ranks."""

from importlib.util import find_spec

from ..errors import SolverError

if find_spec("dolfinx") is None:
    raise SolverError(
        "This needs DOLFINx, which pip cannot install. Create the conda environment from the project's "
        "environment.yml (`make env`). Without it, adr_inverse.bayes and `run` on saved maps still work."
    )
