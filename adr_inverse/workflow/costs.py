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
class Costs:
    """The peak memory, and the time on one core."""

    bytes: float
    seconds: float

    @classmethod
    def of(cls, site: Site, job: str, plan: Plan | None = None) -> "Costs":
        """`site` is as it was read, before any `plan` is applied."""
        case, plan, read = site.case, plan or Plan(len(site.clock.nodes) - 1), len(site.rows)
        sensors, sources = len(site.sites), len(site.unknown_sources) * (job != "simulate")
        rows = min(read, sensors * plan.bins + site.predicted) if plan.bins else read
        exact = job != "run" or is_exact(site)
        stretches = math.ceil(plan.steps / plan.core) if plan.core else 1
        nodes = plan.core + 2 * plan.margin if plan.core else plan.steps + 1
        columns, own_rows = nodes * (sources + bool(case.search)), rows * nodes / (plan.steps + 1)
        hidden = case.initial.known is None and job != "simulate" and not site.weather
        fields = min(own_rows, 35 * min(sensors, MOST_ADJOINT_SITES)) * hidden
        variants = 0 if exact else len(transport_errors(case, False)[:2]) * (1 + site.changes)
        solves = (
            cls._of_solves(site, plan, fields, variants) if site.domain and not site.weather else cls(0, 0)
        )
        # Copies of the maps: their variants, the emulator's points, and the algebra's own.
        copies = (
            6
            + 3 * variants
            + 20 * (len(case.uncertain()) - len(case.uncertain_places())) * (not site.weather)
        )
        memory = 8 * (own_rows * (columns * copies + 3 * fields) + rows * columns * 5 * bool(plan.core))
        if exact:
            unknowns = (columns + fields) * (job in ("run", "design"))
            memory += 8 * 12 * columns**2 * (job in ("run", "design"))
            seconds = stretches * (2e-10 * own_rows + 4e-10 * unknowns) * unknowns**2
        else:
            seen = nodes * min(sources + 2 * bool(case.search), 4)
            sweep = 4e-3 + 4e-8 * own_rows * (min(seen, 20) if site.weather else seen + min(fields, 150))
            sweeps = case.inference.samples * (0.6 * stretches if plan.core else 2)
            seconds = (
                sweeps * sweep * (0.9 + sources / 10 + len(case.uncertain()) / 2 + 2 * bool(case.search))
            )
            draws = case.inference.samples * sources * (8 * plan.steps + 2 * len(site.clock.nodes))
            memory += SAMPLER + 8 * (4 * nodes**2 + draws)
        peak = LIBRARIES + max(PER_READING * read, solves.bytes + memory)
        return cls(peak, 2.5 + 5e-6 * read + solves.seconds + seconds * len(case.inference.methods))

    @classmethod
    def _of_solves(cls, site: Site, plan: Plan, fields: float, variants: int) -> "Costs":
        case, (vertices, dimension) = site.case, site.mesh.points.shape
        size, finer = (sizes.unknowns(vertices, dimension, site.degree + more) for more in (0, 1))
        loads, numbers = len(case.sources) + 1, len(case.uncertain()) - len(case.uncertain_places())
        adjoints = min(len(site.sites), MOST_ADJOINT_SITES) * (bool(fields) + bool(case.search))
        memory = sizes.mesh_bytes(case, vertices, dimension, site.degree) + 8 * size * fields
        runs = 1 + variants + 12 * numbers**2
        if site.changes:
            seconds = max(plan.steps, 25) * (4e-3 + 2e-5 * size) * (runs + bool(adjoints))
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
