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
from .posterior import Posterior, accuracy_factors
from .sampled import linear_at, sampled_posterior, typical
from .sampler import CHAINS, Sample, sample, warm_up
from .sizes import Size

SAME_MODEL = {"joint": "marginal", "enhanced": "marginal"}
FLAT = 1e4  # noise sds: a prior that says nothing, and that Cholesky's method can still hold


def infer(form: Formulation, physics: Physics | None, team: Team) -> dict[str, Posterior]:
    """`physics` is needed if the case has uncertain numbers. All ranks take part, and get the same."""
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
            starts = [chain.state.transport[: model.responses.numbers] for chain in found.chains]
            found = _sample(
                own, warm_up(model, starts, [form.case.inference.seed, 7], team), team, found.chains[0].modes
            )
        diagnostics = {} if error is None else {"reduced_model_error": error}
        posterior = team.first(lambda: sampled_posterior(own, found, first))  # noqa: B023
        posteriors[method] = replace(posterior, projection=projection, diagnostics=diagnostics)
    return posteriors


def _draw(form: Formulation, physics: Physics | None, team: Team) -> tuple[Formulation, Sample, float | None]:
    """The formulation at typical values of the numbers, its draws, and the emulator's error at those."""
    seed = [form.case.inference.seed, 6]
    if physics is None:
        with stage("Sampling"):
            return form, _sample(form, warm_up(form.model(), [np.zeros(0)] * CHAINS, seed, team), team), None
    with stage("Searching for the uncertain numbers"):
        emulator = Emulator(physics, form.coding, team, np.random.default_rng(seed))
        if len(emulator.points) < 2 + physics.count**2 + physics.count:
            raise form.case.refuse(
                "sources", "a centre's prior lies almost wholly outside the domain. Move it."
            )
        strengths = [form.strengths_of(maps) for maps in emulator.maps]
        form = replace(form, strengths=np.quantile(strengths, 0.75, axis=0), coded=form.coding)
        modes = find_modes(form.model(emulator), emulator, seed, team)
    form = replace(form, maps=physics.complete_at(modes[0]))
    with stage("Sampling"):
        found = warm_up(form.model(emulator), [modes[at % len(modes)] for at in range(CHAINS)], seed, team)
        for _ in range(3):
            if emulator.refine(found) <= ALLOWED_ERROR:
                break
            found = sample(found.model, found.chains, 10 * CHAINS, team, lambda _: True)
        for _ in range(2):
            found = _sample(form, found, team, list(modes))
            if (error := emulator.refine(found)) <= WORST_ERROR:
                break
    return form, found, error


def _sample(form: Formulation, warm: Sample, team: Team, modes: Sequence[Array] = ()) -> Sample:
    wanted, responses = form.case.inference.samples, warm.model.responses
    totals = form.periods(responses.maps.source_map).matrix

    def enough(found: Sample) -> bool:
        histories = found.stacked(lambda draw: draw.coefficients[:-3])
        histories *= accuracy_factors(form.accuracy, histories.shape[:2], form.case.inference.seed)
        numbers = found.stacked(lambda draw: draw.state.transport[: responses.numbers])
        return not (
            Mixing.of(numbers).failures(ess=wanted).any()
            or Mixing.of(histories @ totals.T).failures(ess=wanted / 4).any()
            or Mixing.of(histories, with_ess=False).failures(HISTORY_R_HAT).any()
        )

    return sample(warm.model, [replace(chain, modes=modes) for chain in warm.chains], wanted, team, enough)
