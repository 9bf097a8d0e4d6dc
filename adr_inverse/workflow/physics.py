"""A site as a function of its uncertain numbers, and of the places of the sources that roam."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from ..arrays import Array
from ..inference.emulator import Physics
from ..inference.kernels import Kernels
from ..inference.sizes import LARGEST_SCORE
from ..maps import Maps
from ..progress import stage
from ..site import Site
from ..views import SEARCH, Receptors
from .model import Model
from .reference import LearnedError

MOST_ENTRIES = 2e7  # of one solve's adjoint responses on a lattice
TOLERANCE = {False: 1e-4, True: 3e-3}  # of a steady flow's sweeps, and of those that keep a hundredth of it
MOST_POINTS = 40_000


class Roaming:
    """The adjoint responses that a site's sources need. `model` is the site's at the numbers' medians."""

    def __init__(self, site: Site, model: Model) -> None:
        self.site, self.model, case = site, model, site.case
        # A reference model's error is learned for whole maps, so there a centre is a number like any other.
        names = {name for name, _ in case.uncertain_places().values() if not case.model_error}
        ends = [site.centres(np.full(len(case.uncertain()), sign * LARGEST_SCORE)) for sign in (-1, 1)]
        self.boxes = {
            name: np.array([own[name] for own in ends]) for name in site.unknown_sources if name in names
        }
        self.boxes |= {SEARCH: np.array(case.search.corners)} if case.search else {}
        places = case.uncertain_places()
        self.numbers = [
            at for at, key in enumerate(case.uncertain()) if places.get(key, [None])[0] not in self.boxes
        ]

    @cached_property
    def serial(self) -> Model:
        return Model(self.model.site, self.model.team.alone()) if self.model.team.size > 1 else self.model

    @cached_property
    def _lattices(self) -> dict[str, tuple[Array, ...]]:
        from ..assembly.receptors import lattice

        site, nodes = self.site, len(self.site.clock.nodes)
        rank = nodes * min(len(site.rows), 12 * len(site.sites)) if site.changes else 40 * len(site.sites)
        most = min(MOST_ENTRIES / (rank * len(self.boxes) * (1 + len(self.numbers))), MOST_POINTS)
        return {
            name: lattice(site.mesh, site.degree, box, max(most, 200)) for name, box in self.boxes.items()
        }

    def added_to(self, maps: Maps, model: Model) -> Maps:
        """The `model`'s maps, with its receptors and their variants. All of its ranks take part."""
        if not self.boxes:
            return maps
        from ..assembly.receptors import Footprints, receptors

        case, site = model.case, self.site
        assert case.time
        steady = not site.changes and case.time.scheme != "galerkin"
        lags = Kernels.by_lag(maps, len(site.rows) - site.predicted) if steady else None
        first = lags.first if lags else None if site.changes else np.arange(len(maps.time) * len(maps.nodes))

        def solved(variant: str | None) -> dict[str, Receptors]:
            problem, footprints = self.serial.varied(case).roughly(variant, TOLERANCE[site.changes]), {}
            for name, axes in self._lattices.items():
                source = case.search.source if case.search and name == SEARCH else case.sources[name]
                footprints[name] = Footprints.of(problem, axes, source.width, case.strength(source))  # type: ignore[arg-type]
            return receptors(problem, footprints, first, lags.index if lags else None)

        # In a steady flow, kernels follow the speed.
        names = [name for name in maps.variants if not (steady and name in ("slower", "faster"))]
        own, *others = model.team.spread(solved, [None, *names])
        variants = dict(zip(names, others, strict=True))
        for name in own:
            own[name] = replace(own[name], variants={key: each[name] for key, each in variants.items()})
        return replace(maps, receptors=own)

    def completed(self, model: Model, maps: Maps, errors: list[str]) -> Maps:
        """The `model`'s maps with their receptors, and with the variants that the transport's `errors`
        need."""
        maps = model.with_variants(maps, errors)
        if not self.boxes:
            return maps
        with stage("Computing the sensors' adjoint responses"):
            return self.added_to(maps, model)

    def physics(self, errors: list[str], learned: LearnedError | None) -> Physics:
        site, case, correct = self.site, self.site.case, learned.correct if learned else lambda maps: maps
        # These solves are not worth caching.
        quick = case.replace({"solver.cache": False, "solver.tolerance": max(case.solver.tolerance, 1e-6)})

        def whole(scores: Array) -> Array:
            return np.bincount(self.numbers, scores, len(case.uncertain()))

        def exists(scores: Array) -> bool:
            centres = [own for name, own in site.centres(whole(scores)).items() if name not in self.boxes]
            return not centres or bool(site.holds(np.array(centres)).all())

        def maps_at(scores: Array) -> Maps:
            own = self.serial.varied(quick.at(whole(scores)))
            level = own.problem.level() if case.initial.known is None else None
            return correct(self.added_to(replace(own.maps(with_error=False), level=level), own))

        def complete_at(scores: Array) -> Maps:
            own = self.model.varied(quick.at(whole(scores)))
            return correct(self.completed(own, own.maps(), errors))

        return Physics(self.numbers, exists, maps_at, complete_at)
