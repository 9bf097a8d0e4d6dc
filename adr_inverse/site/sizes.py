"""How large a case is, and whether it fits in memory."""

import math

from ..case import Case
from .memory import available_bytes

LARGEST_DIRECT = {1: math.inf, 2: 2_500_000, 3: 12_000}
LARGEST_CHANGING = 1000  # unknowns that are factorised in a 3D flow that changes
LARGEST_LAYERED = 6_000_000  # unknowns, times those on one vertical
LARGEST_DIRECT_FLOW = {2: 1_500_000, 3: 40_000}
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


def expected_bytes(
    case: Case, vertices: float, dimension: int, degree: int, sensors: int, readings: int, nodes: int
) -> float:
    """A rough figure for the peak of a run on one rank."""
    size = unknowns(vertices, dimension, degree)
    columns = nodes * max(len(case.sources), 1)
    fields = 150 + (0 if case.initial.known is not None else min(readings, 35 * min(sensors, 100)))
    mesh = (
        vertices * (300, 1200, 5000)[dimension - 1]
        + 8 * size * fields
        + factor_bytes(min(size, LARGEST_DIRECT[dimension]), dimension)
    )
    if case.flow.viscous and dimension > 1:
        mesh += flow_unknowns(vertices, dimension) * (2500, 4500)[dimension - 2]
    maps = 8 * readings * (columns + min(fields, size)) * (5 + 20 * len(case.uncertain()))
    return 3e8 + mesh + maps + 8 * 16 * columns**2


def require_memory(
    case: Case, vertices: float, dimension: int, degree: int, sensors: int, readings: int, nodes: int
) -> None:
    needed = expected_bytes(case, vertices, dimension, degree, sensors, min(readings, 4000), min(nodes, 400))
    available = available_bytes()
    if needed > available:
        raise case.refuse(
            "too big for memory",
            f"{vertices:,.0f} vertices, {nodes - 1:,} steps and {readings:,} readings "
            f"need about {needed / 2**30:,.1f} GB, and this job may use {available / 2**30:,.1f}. "
            "Coarsen the mesh (domain.cell_size), or lower time.steps or the number of readings.",
        )
