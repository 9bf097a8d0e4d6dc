"""Infer uncertain physical numbers together with the histories."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..arrays import Array
from ..bayes import surrogate
from ..bayes.hierarchy import Hierarchy
from ..bayes.sampling import laplace, run_chains, weigh
from ..bayes.selection import Fit
from ..bayes.tiling import Tiling
from ..case import Case
from ..maps import Maps
from ..progress import stage
from ..site import Site
from ..site.geometry import holds
from .formulation import Columns, leading_error
from .inference import Exploration, Rules, choose_terms
from .model import Model
from .observations import mesh_error_of

MOST_DENSITIES = 40_000
MOST_ERROR_DIRECTIONS = 120
PRIOR_REACH = 4.0
MAPS_AVERAGED = 6


def case_at(case: Case, scores: Sequence[float] | Array) -> Case:
    return case.replace(
        {key: prior.at(score) for (key, prior), score in zip(case.uncertain().items(), scores, strict=True)}
    )


def sources_inside(site: Site, case: Case) -> bool:
    centres = [source.centre for source in case.sources.values() if source.centre]
    return not centres or bool(holds(site.mesh, np.array(centres)).all())


def maps_solver(site: Site, serial: Model) -> Callable[[Array], Maps | None]:
    """Full solves on one rank, which are not worth caching."""
    tolerance = max(site.case.solver.tolerance, 1e-6)
    quick = site.case.replace({"solver.cache": False, "solver.tolerance": tolerance})

    def solve(scores: Array) -> Maps | None:
        case = case_at(quick, scores)
        return serial.varied(case).maps() if sources_inside(site, case) else None

    return solve


def sought_source(case: Case) -> str | None:
    """The source whose position is all that is uncertain, if adjoint responses can locate it."""
    owners = {key.rpartition(".centre[")[0].removeprefix("sources.") for key in case.uncertain()}
    causal = case.time is not None and case.time.scheme != "galerkin" and not case.flow.changes
    name = owners.pop() if len(owners) == 1 else ""
    return name if causal and name in case.sources and case.sources[name].known is None else None


def _with_terms(peak: Fit, rules: Rules) -> tuple[Fit, Fit]:
    """The peak with the optional terms that it asks for, and the fit there without them."""
    hierarchy, size = peak.hierarchy, peak.hierarchy.physical
    fixed, plain = choose_terms(Fit(hierarchy.frozen_at(peak.scores), peak.scores[size:]), rules)
    chosen = replace(fixed.hierarchy, design=hierarchy.design, physical=size)
    return Fit(chosen, np.r_[peak.scores[:size], fixed.scores]), plain


def _hidden_error(peak: Fit, plain: Fit, plain_scores: Array) -> Array:
    """An sd to add to each physical score, since model error that mimics a change in it leaves no residual.

    Where a misfit shows, a hidden one as large is allowed for. So is the shift that modelling the misfit
    caused.
    """
    hierarchy, size, step = peak.hierarchy, peak.hierarchy.physical, 1e-3
    readings = hierarchy.readings
    noise = hierarchy.value(readings.scale, peak.scores) ** 2 * readings.shape.diagonal().sum()
    misfit = np.sqrt(max(np.sum((readings.value - plain.fitted) ** 2) - noise, 0))
    base, slopes = hierarchy.matrix(peak.scores), []
    for move in step * np.eye(size):
        change = (hierarchy.matrix(peak.scores[:size] + move) - base)[: len(readings.value)] / step
        slopes.append(np.linalg.norm(change[:, hierarchy.columns] @ peak.posterior.mean + change[:, -1]))
    return np.hypot(misfit / (np.array(slopes) + 1e-300), peak.scores[:size] - plain_scores)


@dataclass(frozen=True)
class Physics:
    """`nominal` are the working maps at the priors' medians; `correct` adds the learned model error to
    others."""

    site: Site
    columns: Columns
    nominal: Maps
    correct: Callable[[Maps], Maps]
    serial: Model
    solve_maps: Callable[[Sequence[Array]], list[Maps | None]]
    carries_mesh_error: bool

    def _with_mesh_error_at(self, peak: Fit) -> tuple[Fit, Callable[[Array | None], Array | None]]:
        """The mesh's error was first found at the priors' medians. Returns the peak with the error found
        there instead, and the function that puts it in a design."""
        hierarchy, place, column = peak.hierarchy, self.columns.places(self.nominal)["learned"], None
        if self.carries_mesh_error:
            model = self.serial.varied(case_at(self.site.case, peak.scores[: hierarchy.physical]))
            error = mesh_error_of(model, model.maps(with_error=False))
            assert error is not None
            column = error @ np.r_[peak.posterior.mean[: error.shape[1] - 1], 1]

        def renew(matrix: Array | None) -> Array | None:
            if matrix is not None and column is not None:
                matrix[:, place] = column[:, None]
            return matrix

        return Fit(
            replace(hierarchy, design=lambda scores: renew(hierarchy.design(scores))), peak.scores
        ), renew

    def explore(self, hierarchy: Hierarchy, rules: Rules, rng: np.random.Generator) -> Exploration:
        hierarchy = replace(hierarchy, physical=len(self.site.case.uncertain()))
        name = sought_source(self.site.case)
        return self._locate(name, hierarchy, rules, rng) if name else self._reduce(hierarchy, rules, rng)

    def _solver(self, reference: Array | None) -> surrogate.Solve:
        """Designs whose error factors are rotated onto `reference`, which keeps their covariance and
        makes them smooth in the scores."""

        def design(maps: Maps) -> Array:
            if maps.error_factor is not None and reference is not None:
                factor = leading_error(maps.error_factor, 0.0, reference.shape[1])
                left, _, right = np.linalg.svd(factor.T @ reference, full_matrices=False)
                maps = replace(maps, error_factor=factor @ left @ right)
            return self.columns.matrix(self.correct(maps))

        return lambda points: [None if maps is None else design(maps) for maps in self.solve_maps(points)]

    def _reduce(self, hierarchy: Hierarchy, rules: Rules, rng: np.random.Generator) -> Exploration:
        solve, size = self._solver(self.nominal.error_factor), hierarchy.physical
        with stage("Searching for the most probable physical numbers"):
            peak = surrogate.find_peak(
                hierarchy, solve, surrogate.best_start(hierarchy, solve, np.zeros(size), rng)
            )
            if self.nominal.error_factor is not None:
                solve = self._solver(
                    peak.hierarchy.matrix(peak.scores)[:, self.columns.places(self.nominal)["fluctuation"]]
                )
            plain_scores = peak.scores[:size]
            peak, renew = self._with_mesh_error_at(peak)
            peak, plain = _with_terms(peak, rules)

            def solve_near_peak(points: Sequence[Array]) -> list[Array | None]:
                return list(map(renew, solve(points)))

            peak = surrogate.find_peak(peak.hierarchy, solve_near_peak, peak.scores)
        with stage("Building a reduced model of the transport"):
            reduced = surrogate.build(peak, solve_near_peak, rng)
        with stage("Sampling the physical numbers"):
            draws = run_chains(
                reduced.hierarchy.log_density,
                reduced.draws,
                rng,
                size,
                self.site.case.inference.samples,
                MOST_DENSITIES,
            )
        hidden = _hidden_error(peak, plain, plain_scores) if peak.hierarchy.discrepancy else None
        diagnostics = {"reduced_model_error": reduced.error, "reduced_model_solves": reduced.solves}
        return Exploration(
            Fit(reduced.hierarchy, peak.scores, rules.mask(reduced.hierarchy)),
            plain,
            draws,
            diagnostics=diagnostics,
            hidden=hidden,
        )

    def _locate(self, name: str, hierarchy: Hierarchy, rules: Rules, rng: np.random.Generator) -> Exploration:
        from ..assembly.receptors import Receptors

        site, size, mesh = self.site, hierarchy.physical, self.site.mesh
        priors = list(site.case.uncertain().values())
        axes = [int(key[-2]) for key in site.case.uncertain()]
        with stage("Computing the sensors' adjoint responses"):
            receptors = Receptors(self.serial.problem)
        base, place = (
            hierarchy.matrix(np.zeros(size)),
            next(term.columns for term in hierarchy.wanted if term.name == name),
        )
        correction = base[:, place] - self.nominal.source_map[:, place]
        source = self.serial.case.sources[name]

        def design(scores: tuple[float, ...]) -> Array | None:
            centre = np.array(source.centre)
            centre[axes] = [prior.at(score) for prior, score in zip(priors, scores, strict=True)]
            if not holds(mesh, centre[None])[0]:
                return None
            matrix = base.copy()
            matrix[:, place] = (
                receptors.source_map(name, source.model_copy(update={"centre": tuple(centre)})) + correction
            )
            return matrix

        hierarchy = replace(hierarchy, design=design)
        ends = [
            [p.score(mesh.origin[a] + end * mesh.extent[a]) for p, a in zip(priors, axes, strict=True)]
            for end in (0, 1)
        ]
        lower, upper = np.clip(ends, -PRIOR_REACH, PRIOR_REACH)

        def given(hierarchy: Hierarchy, scales: Array) -> Callable[[Array], float]:
            return lambda position: hierarchy.log_density(np.r_[position, scales])

        with stage("Mapping where the source may be"):
            scales = Fit.of(replace(hierarchy, design=lambda _: base, physical=0)).scores
            coarse = Tiling.regular(given(hierarchy, scales), lower, upper)
            if not np.isfinite(coarse.values).any():
                raise site.case.refuse(
                    f"sources.{name}.centre", "its prior lies outside the domain. Move or widen it."
                )
            best = np.argsort(-coarse.values, kind="stable")[:3]
            peak = Fit.of(
                hierarchy,
                [np.r_[coarse.centres[at], scales] for at in best if np.isfinite(coarse.values[at])],
            )
            # A burst's time is tied to the position, and the map needs scales that are not.
            peak, plain = _with_terms(self._with_mesh_error_at(peak)[0], replace(rules, bursts=False))
            hierarchy, scales = peak.hierarchy, peak.scores[size:]
            density = given(hierarchy, scales)
            tiling = (Tiling.regular(density, lower, upper) if hierarchy.unknowns else coarse).refined(
                density
            )
        with stage("Sampling the source's position"):
            peak = Fit(hierarchy, np.r_[tiling.peak, scales], rules.mask(hierarchy))
            proposal = laplace(hierarchy.log_density, peak.scores)
            start = weigh(hierarchy.log_density, proposal, rng, 30, 800)
            # Importance sampling sees the highest mode alone, and the map tells what share that is.
            near = proposal.log_density(
                np.column_stack([tiling.centres, np.tile(scales, (len(tiling.centres), 1))])
            )
            share = tiling.shares()[near > near.max() - 15].sum()
            start = replace(start, log_evidence=start.log_evidence - np.log(share))
            draws = run_chains(
                hierarchy.log_density,
                start,
                rng,
                size,
                site.case.inference.samples,
                MOST_DENSITIES // 3,
                tiling.jump,
            )
            if hierarchy.unknowns:
                tiling = tiling.averaged(
                    [given(hierarchy, row[size:]) for row in draws.resample(rng, MAPS_AVERAGED)]
                )
        return Exploration(peak, plain, draws, tiling)
