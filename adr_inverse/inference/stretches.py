"""A long record, inferred one stretch after another in time and memory that are linear in its length.

Each stretch has the model of a short record. It takes over the background from its neighbour, since only that
tells a lasting release from a higher background.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ..arrays import Array, groups
from ..case import Case
from ..parallel import Team
from ..progress import stage, tracked
from .events import CHANCE_OF_RELEASE
from .formulation import Formulation
from .handover import Handover
from .infer import infer
from .level import Level
from .posterior import Posterior
from .sizes import Size

WANDER_FACTOR = 2.0  # one sd of the wander's size, about what the record shows
CLEAR = 50.0  # times that size: the least that a typical release is expected to read as
KEPT = 0.9  # the correlation of the scores of the noise's sizes from one stretch to the next
CONTINUES = 0.9  # the chance that a release which is under way lasts into the next stretch


@dataclass(frozen=True)
class Stretch:
    """It covers these `nodes` and `rows` of the record, and its results stand for the `core` of the former
    and for the rows that are `kept`."""

    form: Formulation
    nodes: slice
    core: slice
    rows: Array
    kept: Array

    @property
    def own_core(self) -> slice:
        return slice(self.core.start - self.nodes.start, self.core.stop - self.nodes.start)


def _in_turn(count: int, first: int) -> Iterator[tuple[int, int]]:
    """Each stretch and the one that it takes over from, outwards from the `first`."""
    yield first, first
    yield from ((at, at - 1) for at in range(first + 1, count))
    yield from ((at, at + 1) for at in range(first - 1, -1, -1))


def infer_stretches(stretches: list[Stretch], team: Team) -> list[dict[str, Posterior]]:
    """Each one's posteriors."""
    from scipy.optimize import brentq

    forms, count = [own.form for own in stretches], len(stretches)
    # The share of the stretches with a release has a Beta(weight, 1) prior, under which the whole record has
    # none as often as a short one.
    weight = brentq(
        lambda own: np.prod(1 / (1 + own / np.arange(1, count + 1))) - 1 + CHANCE_OF_RELEASE, 0, 9
    )
    releases = np.full(len(forms[0].on), weight)
    level = Level.of(forms)
    first, size = level.quietest, forms[0].size
    offsets = dict.fromkeys(sorted({name for form in forms for name in form.views}), 0.0)
    wander = Size(level.wander, WANDER_FACTOR)
    opening = Handover(releases / (weight + 1), forms[first].maps.nodes.mean(), wander, None, offsets)
    if replace(forms[first], handover=opening).wanders:
        opening, size = replace(opening, background=level.background), max(size, CLEAR * level.wander)

    def inferred(at: int, handover: Handover, number: int) -> dict[str, Posterior]:
        form = replace(forms[at], case=_case(forms[at].case, number), scale=size)
        return infer(form.taking_over(handover), None, team)[1]

    found: dict[int, dict[str, Posterior]] = {}
    with stage(f"Inferring the record in {count:,} stretches", quietly=True):
        # No neighbour has tuned the first one's chains, so it is inferred twice.
        given = {first: _tuned(opening, _first(inferred(first, opening, count)))}
        for at, before in tracked([*_in_turn(count, first)], "stretches"):
            if found:
                node = stretches[max(at, before)].core.start - stretches[before].nodes.start
                chances = releases / (weight + 1 + len(found))
                given[at] = _passed_on(forms[before], given[before], _first(found[before]), node, chances)
            found[at] = inferred(at, given[at], at)
            releases += _histories(forms[at], _first(found[at]))[..., stretches[at].own_core].any(2).mean(0)
    return [found[at] for at in range(count)]


def _case(case: Case, number: int) -> Case:
    """The accuracy's factor is the whole record's, and comes after the stretches are joined."""
    samples, seed = max(case.inference.samples // 2, 100), case.inference.seed * 100_003 + number
    return case.replace({"readings.accuracy": 0.0, "inference.samples": samples, "inference.seed": seed})


def _first(posteriors: dict[str, Posterior]) -> Posterior:
    return next(iter(posteriors.values()))


def _histories(form: Formulation, posterior: Posterior) -> Array:
    return posterior.histories.reshape(-1, *form.on.shape)


def _passed_on(
    form: Formulation, given: Handover, posterior: Posterior, node: int, chances: Array
) -> Handover:
    """From a stretch that was `given` that, at this one of its nodes."""
    fit, readings, time = posterior.fit, form.observations, form.maps.nodes[node]
    assert fit is not None
    under_way = CONTINUES * (_histories(form, posterior)[..., node] > 0).mean(0)
    passed = replace(_tuned(given, posterior), chances=chances + (1 - chances) * under_way)
    if fit.floors is None or len(readings) < 2:  # the wander goes on from the earlier time
        return passed
    rows = {
        name: own[np.abs(readings.time[own] - time).argmin()] for name, own in groups(readings.sensor).items()
    }
    near = {
        name: row
        for name, row in rows.items()
        if abs(readings.time[row] - time) <= np.ptp(form.maps.nodes) / 20
    }
    floors = fit.floors[:, [*(near or rows).values()]]
    own = np.median(floors - floors.mean(1, keepdims=True), axis=0)
    offsets = {name: given.offsets[name] + more for name, more in zip(near or rows, own, strict=True)}
    return replace(
        passed, time=time, background=tuple(_normal(floors.mean(1))), offsets=given.offsets | offsets
    )


def _normal(draws: Array) -> Array:
    """The mean and the sd that their quartiles give, which one stray chain in four hardly moves."""
    lower, middle, upper = np.quantile(draws, [0.25, 0.5, 0.75], axis=0)
    return np.array([middle, (upper - lower) / 1.349])


def _tuned(given: Handover, posterior: Posterior) -> Handover:
    """With the noise's sizes as the `posterior` has them, but free to change a little."""
    if (tuning := posterior.tuning) is None:
        return given
    centre, spread = (0.0, 1.0) if given.noise is None else given.noise
    mean, sd = _normal(centre + spread * tuning.noise)
    noise = np.array([KEPT * mean, np.sqrt(1 - KEPT**2 * (1 - np.minimum(sd, 1) ** 2))])
    transport = tuning.transport if posterior.totals.any(2).all() else given.transport
    return replace(given, noise=noise, steps=tuning.steps, transport=transport)
