"""From a case, its maps and its readings to the posterior of each method."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..arrays import Array
from ..design import project
from ..parallel import Team
from ..progress import stage
from .convergence import HISTORY_R_HAT, Mixing
from .emulator import ALLOWED_ERROR, WORST_ERROR, Emulator, Physics, find_modes
from .exact import exact_posterior
from .formulation import Formulation
from .found import monitored
from .locating import locate
from .posterior import Posterior, accuracy_factors
from .priors import Priors
from .sampled import linear_at, sampled_posterior
from .sampler import CHAINS, Sample, advance, sample, typical, warm_up, warm_up_briskly
from .sizes import Size
from .surveying import OUTSIDE, displaced, placed, surveyed

SAME_MODEL = {"joint": "marginal", "enhanced": "marginal"}
DISTINCT = 6.0  # sds between two modes
FLAT = 1e4  # noise sds: a prior that says nothing, and that Cholesky's method can still hold


def infer(form: Formulation, physics: Physics | None, team: Team) -> tuple[Formulation, dict[str, Posterior]]:
    """`physics` is needed if uncertain numbers take a solve. All ranks take part, and get the same. The
    formulation comes back with the maps of sources that roam at their likeliest places."""
    posteriors: dict[str, Posterior] = {}
    samples: dict[str, tuple[Formulation, Sample, float | None]] = {}

    def drawn(method: str) -> tuple[Formulation, Sample, float | None]:
        if method not in samples:
            samples[method] = _draw(replace(form, method=method), physics, team)
        return samples[method]

    for method in form.case.inference.methods:
        own, first = replace(form, method=method), not posteriors
        if own.is_gaussian:
            with stage("Conditioning"):
                posteriors[method] = team.first(lambda: exact_posterior(own, first))  # noqa: B023
            continue
        own, found, error = drawn("marginal" if method == "projected" else SAME_MODEL.get(method, method))
        projection = None
        if method == "projected":
            linear = linear_at(found.model, *typical(found))
            projection = project(linear.problem, form.case.inference.directions)
            model = replace(
                found.model, field=linear.leading_error(projection.directions), field_sd=Size(FLAT)
            )
            own = replace(own, method=method)
            starts = [chain.scores(model)[: model.responses.places.dimension] for chain in found.chains]
            found = _sample(
                own, warm_up(model, starts, [form.case.inference.seed, 7], team), team, found.chains[0].modes
            )
        diagnostics = {} if error is None else {"reduced_model_error": error}
        posterior = team.first(lambda: sampled_posterior(own, found, first))  # noqa: B023
        posteriors[method] = replace(posterior, projection=projection, diagnostics=diagnostics)
    located = next(iter(samples.values()))[0] if samples and form.places.of else form
    return replace(located, method=form.method), posteriors


def _draw(form: Formulation, physics: Physics | None, team: Team) -> tuple[Formulation, Sample, float | None]:
    """The formulation at typical values of the numbers, its draws, and the emulator's error at those."""
    seed = [form.case.inference.seed, 6]
    if form.handover:  # with no extension, so that a record's cost follows from its length
        with stage("Sampling"):
            warm = warm_up_briskly(Priors(form).model(), form.handover, seed, team)
            return (
                form,
                advance(warm.model, warm.chains, -(-form.case.inference.samples // CHAINS), team),
                None,
            )
    modes: list[Array] = []
    emulator, error = None, None
    if physics:
        with stage("Solving over the uncertain numbers"):
            emulator = Emulator(physics, form.coding, team, np.random.default_rng(seed))
        if len(emulator.points) < 2 + physics.count**2 + physics.count:
            raise form.case.refuse("sources", OUTSIDE)
        strengths = [form.strengths_of(maps) for maps in emulator.maps]
        form = replace(form, strengths=np.quantile(strengths, 0.75, axis=0), coded=form.coding)
    if form.places.of:
        with stage("Surveying the places"):
            form = surveyed(form, emulator)
            modes = locate(Priors(form).model(emulator), seed, team)
    if physics and emulator:
        with stage("Searching for the uncertain numbers"):
            modes = find_modes(Priors(form).model(emulator), emulator, modes, seed, team)
        form = replace(form, maps=physics.complete_at(modes[0][physics.numbers]))
    with stage("Sampling"):
        starts = [modes[at % len(modes)] if modes else np.zeros(0) for at in range(CHAINS)]
        found = warm_up(Priors(form).model(emulator), starts, seed, team)
        modes, form = _distinct(modes, found), placed(form, found.model, typical(found)[1].state)
        for _ in range(3):
            if not emulator or emulator.refine(found) <= ALLOWED_ERROR:
                break
            found = sample(found.model, found.chains, 10 * CHAINS, team, lambda _: True)
        for _ in range(2):
            found = _sample(form, found, team, modes)
            if not emulator or (error := emulator.refine(found)) <= WORST_ERROR:
                break
    return form, found, error


def _distinct(modes: list[Array], warm: Sample) -> list[Array]:
    """The `modes` that lie well apart, by the first chain's Gaussian, with all of the transport's scores."""
    chain = warm.chains[0]
    kept: list[Array] = []
    for mode in modes:
        mode = np.r_[mode, chain.centre[len(mode) :]]
        apart = (np.linalg.solve(chain.root, np.nan_to_num(mode - other)) for other in kept)
        kept += [mode] * all(own @ own > DISTINCT**2 for own in apart)
    return kept


def _sample(form: Formulation, warm: Sample, team: Team, modes: Sequence[Array] = ()) -> Sample:
    wanted, responses = form.case.inference.samples, warm.model.responses
    totals = form.periods.matrix

    def enough(found: Sample) -> bool:
        histories = found.stacked(lambda draw: draw.coefficients[: totals.shape[1]])
        histories *= accuracy_factors(form.accuracy, histories.shape[:2], form.case.inference.seed)
        numbers = displaced(form, found.stacked(lambda draw: draw.state.transport[: responses.numbers]))
        return not (
            Mixing.of(numbers).failures(ess=wanted).any()
            or Mixing.of(np.dstack([histories @ totals.T, monitored(form, found)]))
            .failures(ess=wanted / 4)
            .any()
            or Mixing.of(histories, with_ess=False).failures(HISTORY_R_HAT).any()
        )

    return sample(warm.model, [replace(chain, modes=modes) for chain in warm.chains], wanted, team, enough)
