"""How large a case is, and whether it fits in memory."""

import math

from ..case import Case
from .memory import available_bytes

LARGEST_DIRECT = {1: math.inf, 2: 2_500_000, 3: 12_000}
LARGEST_CHANGING = 1000  # unknowns that are factorised in a 3D flow that changes
LARGEST_LAYERED = 6_000_000  # unknowns, times those on one vertical
LARGEST_DIRECT_FLOW = {2: 1_500_000, 3: 40_000}
FEWEST_COARSENED = 8000  # vertices, below which a viscous flow is quick anyway
LARGEST_DIRECT_PRIOR = {1: math.inf, 2: 4_000_000, 3: 300_000}


def unknowns(vertices: float, dimension: int, degree: int) -> float:
    return vertices * degree**dimension


def flow_unknowns(vertices: float, dimension: int) -> float:
    return vertices * (dimension * 2**dimension + 1)


def factor_bytes(size: float, dimension: int) -> float:
    """Of a sparse LU factorisation under nested dissection."""
    return 12 * size * {1: 4, 2: 5.5 * math.log2(size + 2), 3: 18 * size ** (1 / 3)}[dimension]


def fits_direct(
    size: float, dimension: int, largest: dict[int, float] | dict[int, int], ranks: int, choice: str
) -> bool:
    """Each rank holds its own copy of the factors."""
    if choice != "auto":
        return choice == "direct"
    return size <= largest[dimension] and ranks * factor_bytes(size, dimension) <= 0.4 * available_bytes()


def viscous_unknowns(case: Case, vertices: float, dimension: int) -> float:
    """Of a flow that takes such a solve, which in 2D is usually on a coarser mesh."""
    coarser = case.flow.coarsen and dimension == 2 and case.domain and case.domain.degree == 1
    solved = min(vertices, max(vertices / 8, FEWEST_COARSENED)) if coarser else vertices
    return flow_unknowns(solved, dimension) * (case.flow.viscous and dimension > 1)


def mesh_bytes(case: Case, vertices: float, dimension: int, degree: int) -> float:
    """What any solve on a mesh holds: its arrays and matrices, the factors, and a basis; or else its flow."""
    size = unknowns(vertices, dimension, degree)
    transport = size * (1500, 2400, 14_000)[dimension - 1] + factor_bytes(
        min(size, LARGEST_DIRECT[dimension]), dimension
    )
    return max(transport, viscous_unknowns(case, vertices, dimension) * (2000, 4500)[dimension - 2])


def require_mesh(case: Case, vertices: float, dimension: int, degree: int) -> None:
    """Before a mesh is made."""
    needed = mesh_bytes(case, vertices, dimension, degree)
    require_memory(case, needed, f"{vertices:,.0f} vertices", "Coarsen the mesh (domain.cell_size).")


def require_memory(case: Case, needed: float, counts: str, remedy: str) -> None:
    if needed > (available := available_bytes()):
        sizes = f"need about {needed / 2**30:,.1f} GB, and this job may use {available / 2**30:,.1f}"
        raise case.refuse("too big for memory", f"{counts} {sizes}. {remedy}")
