"""The moves of a search against its prior, and the grouping of its draws."""

from dataclasses import replace

import numpy as np
import pytest

import adr_inverse as adr
from adr_inverse.inference.found import grouped
from adr_inverse.inference.priors import Priors
from adr_inverse.inference.sampler import sample, warm_up
from adr_inverse.inference.surveying import surveyed
from adr_inverse.parallel import Team
from adr_inverse.site import prepare
from adr_inverse.workflow.air import model_of
from adr_inverse.workflow.setting import Setting

TIMES = np.arange(1.0, 9)
REACH = adr.Case(
    domain={"box": [[0], [10]], "cell_size": 0.5},
    flow={"kind": "uniform", "velocity": [1]},
    transport={"diffusivity": 0.4},
    time={"end": 8, "steps": 8},
    sensors={"path": np.array([5.0])},
    readings={"path": {"time": TIMES, "value": np.sin(TIMES)}, "noise_sd": 1},
    initial={"known": 0},
    inference={"discrepancy": False},
    search={"box": [[0], [9]], "width": 0.3},
)


def features(model, state, coefficients):
    slots, places = model.occupied(state), model.responses.places.of
    where = [places[slot].at(state.transport[places[slot].scores])[0] for slot in slots]
    return [not slots, len(slots) == 1, len(state.parts) - 1 > len(slots), any(own < 3 for own in where)]


@pytest.mark.parametrize("constant", [False, True])
def test_births_deaths_splits_and_jumps_match_importance_sampling_from_the_prior(constant):
    team, rng = Team().alone(), np.random.default_rng(0)
    site = prepare(REACH.replace({"search.constant": constant}), "run", team)
    model = Priors(surveyed(Setting.of(site, model_of(site, team)).form, None)).model()
    values = 2.0 * np.exp(-((TIMES - 5) ** 2) / 4)
    noise = replace(model.noise, observations=replace(model.noise.observations, value=values), outliers=False)
    model = replace(model, noise=replace(noise, priors=(noise.priors[0], *[noise.priors[2]] * 8)))
    prior, weights = [], []
    for _ in range(3000):
        state, coefficients, _ = model.simulate(rng)
        prior.append(features(model, state, coefficients))
        weights.append(
            np.exp(-np.sum((model.responses.at(state.transport).read(coefficients) - values) ** 2) / 2)
        )
    warm = warm_up(model, [np.full(model.responses.dimension, np.nan)] * 2, [0], team)
    found = sample(model, warm.chains, 1400, team, lambda _: True)
    drawn = found.stacked(lambda draw: features(model, draw.state, draw.coefficients))
    np.testing.assert_allclose(drawn.mean((0, 1)), np.average(prior, axis=0, weights=weights), atol=0.06)


def test_draws_are_grouped_by_source_and_by_mode():
    rng, draws = np.random.default_rng(0), np.arange(400)
    side = rng.random(400) < 0.3
    mirrored = np.column_stack([np.full(400, 0.2), np.where(side, 0.3, 0.7)]) + rng.normal(
        0, [0.05, 0.01], (400, 2)
    )
    close = [np.array([x, 0.5]) + rng.normal(0, 0.005, (400, 2)) for x in (0.8, 0.82)]
    stray = rng.random((20, 2))
    found = grouped(np.vstack([mirrored, *close, stray]), np.r_[draws, draws, draws, draws[:20]], 400, 3)
    assert [len(own) for own in found] == pytest.approx([400, 400, np.sum(~side), side.sum()], abs=10)
    assert all(np.bincount(own // 400).max() > 0.97 * len(own) for own in found)
