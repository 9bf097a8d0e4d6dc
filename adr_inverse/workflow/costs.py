"""What a job is expected to take on one rank. benchmarks/estimates.py sets these figures beside real runs."""

import math
from dataclasses import dataclass

from ..inference.errors import transport_errors
from ..site import Site, sizes
from .model import LARGEST_CHECK, MOST_ADJOINT_SITES
from .plan import Plan, is_exact

LIBRARIES = 2.6e8  # bytes
SAMPLER = 1e8  # bytes of Numba and its compiled loops
PER_READING = 420  # bytes, while its table is read
SWEEP = {1: 2e-5, 2: 9e-6, 3: 6e-5}  # seconds for each of 200,000 unknowns, in a steady flow


@dataclass(frozen=True)
class Shape:
    """Of the maps of each of the `stretches`. `fields` are the directions of the initial state, and `numbers`
    the uncertain ones that take a solve."""

    stretches: int
    rows: float
    nodes: int
    sources: int
    fields: float
    variants: int
    numbers: int


@dataclass(frozen=True)
class Costs:
    """The peak memory, and the time on one core."""

    bytes: float
    seconds: float

    @classmethod
    def of(cls, site: Site, job: str, plan: Plan | None = None) -> "Costs":
        """`site` is as it was read, before any `plan` is applied."""
        case, plan, read = site.case, plan or Plan(len(site.clock.nodes) - 1), len(site.rows)
        exact, sensors = job != "run" or is_exact(site), len(site.sites)
        nodes = plan.core + 2 * plan.margin if plan.core else plan.steps + 1
        rows = min(read, sensors * plan.bins + site.predicted) if plan.bins else read
        hidden = case.initial.known is None and job != "simulate" and not site.weather
        shape = Shape(
            stretches=math.ceil(plan.steps / plan.core) if plan.core else 1,
            rows=rows * nodes / (plan.steps + 1),
            nodes=nodes,
            sources=len(site.unknown_sources) * (job != "simulate") + bool(case.search),
            fields=min(rows, 35 * min(sensors, MOST_ADJOINT_SITES)) * hidden,
            variants=0 if exact else len(transport_errors(case, False)[:2]) * (1 + site.changes),
            numbers=len(case.uncertain()) - len(case.uncertain_places()),
        )
        solves = cls._of_solves(site, plan.steps, shape) if site.domain and not site.weather else cls(0, 0)
        inference = cls._of_exact(shape) if exact else cls._of_sampler(site, plan.steps, shape)
        inference = inference if job in ("run", "design") else cls(0, 0)
        # Copies of the maps: the algebra's own, the variants, the emulator's points and the other stretches.
        copies = 6 + 3 * shape.variants + 20 * shape.numbers * (not site.weather) + 5 * (shape.stretches - 1)
        maps = 8 * shape.rows * (shape.nodes * shape.sources * copies + 3 * shape.fields)
        return cls(
            LIBRARIES + max(PER_READING * read, solves.bytes + maps + inference.bytes),
            2.5 + 5e-6 * read + solves.seconds + inference.seconds * len(case.inference.methods),
        )

    @classmethod
    def _of_exact(cls, shape: Shape) -> "Costs":
        columns = shape.nodes * shape.sources
        unknowns = columns + shape.fields
        return cls(
            8 * 12 * columns**2, shape.stretches * (2e-10 * shape.rows + 4e-10 * unknowns) * unknowns**2
        )

    @classmethod
    def _of_sampler(cls, site: Site, steps: int, shape: Shape) -> "Costs":
        case, samples = site.case, site.case.inference.samples
        columns = 20 if site.weather else shape.nodes * min(shape.sources, 4) + min(shape.fields, 150)
        effort = 0.9 + shape.sources / 10 + len(case.uncertain()) / 2 + 2 * bool(case.search)
        sweeps = samples * (0.45 * shape.stretches if shape.stretches > 1 else 2)
        draws = samples * shape.sources * (8 * steps + 2 * len(site.clock.nodes))
        seconds = sweeps * effort * (4e-3 + 4e-8 * shape.rows * columns)
        return cls(SAMPLER + 8 * (4 * shape.nodes**2 + draws), seconds)

    @classmethod
    def _of_solves(cls, site: Site, steps: int, shape: Shape) -> "Costs":
        case, (vertices, dimension) = site.case, site.mesh.points.shape
        size, finer = (sizes.unknowns(vertices, dimension, site.degree + more) for more in (0, 1))
        loads = len(case.sources) + 1
        adjoints = min(len(site.sites), MOST_ADJOINT_SITES) * (bool(shape.fields) + bool(case.search))
        memory = sizes.mesh_bytes(case, vertices, dimension, site.degree) + 8 * size * shape.fields
        runs = 1 + shape.variants + 12 * shape.numbers**2
        if site.changes:
            seconds = max(steps, 25) * (4e-3 + 2e-5 * size) * (runs + bool(adjoints))
        else:
            sweep = SWEEP[dimension] * size * max(size / 2e5, 0.03) ** 0.3
            seconds = (0.03 + sweep * loads) * runs + sweep * adjoints
            if finer <= LARGEST_CHECK[dimension]:
                memory += sizes.mesh_bytes(case, vertices, dimension, site.degree + 1) / 2
                seconds += sweep * finer / size * loads
        return cls(memory, seconds + 3e-5 * sizes.viscous_unknowns(case, vertices, dimension))

    def require(self, site: Site) -> None:
        counts = f"{len(site.domain.points):,} vertices, " if site.domain and not site.weather else ""
        counts += f"{len(site.clock.nodes) - 1:,} steps and {len(site.rows):,} readings"
        remedy = "Coarsen the mesh (domain.cell_size), or lower time.steps or the number of readings."
        sizes.require_memory(site.case, self.bytes, counts, remedy)
