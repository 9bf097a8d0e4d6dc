from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose

from adr_inverse.bayes import Gaussian, Problem, best, marginal, matern
from adr_inverse.design import CRITERIA, place, placement, score

TOTALS = np.array([[1.0, 1, 1, 0, 0], [0, 0, 1, 1, 1]])


def make(seed=0, sites=10, errors=3):
    rng = np.random.default_rng(seed)
    site = rng.permutation(np.repeat(np.arange(sites), 2))
    forward = rng.standard_normal((len(site), 5)) * rng.lognormal(0, 0.5, (len(site), 1))
    error = rng.standard_normal((len(site), errors))
    return forward, error, site, matern(np.linspace(0, 1, 5), 0, 2, 0.3), rng.uniform(0.2, 0.6, len(site))


def dense(case, sites, criterion):
    forward, error, site, prior, sd = case
    at = np.isin(site, sites)
    noise, precision = np.diag(sd[at] ** 2) + error[at] @ error[at].T, np.linalg.inv(prior.covariance)
    covariance = np.linalg.inv(precision + forward[at].T @ np.linalg.solve(noise, forward[at]))
    ratio = (precision + (forward.T / sd**2) @ forward) @ covariance
    return {
        "a": covariance.trace() / 5,
        "d": np.linalg.slogdet(precision @ covariance)[1],
        "total": (TOTALS @ covariance @ TOTALS.T).trace(),
        "divergence": ratio.trace() - 5 - np.linalg.slogdet(ratio)[1] / 2,
    }[criterion]


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("errors", [0, 3])
def test_values_and_order_match_dense_formulas(criterion, errors):
    case = make(errors=errors)
    found = place(*case, fixed=[2], count=4, criterion=criterion, totals=TOTALS)
    sites = [2, *found.sites]
    assert len(set(sites)) == 5
    assert_allclose(found.values, [dense(case, sites[:end], criterion) for end in range(1, 6)])
    assert score(*case, sites, criterion=criterion, totals=TOTALS) == pytest.approx(found.values[-1])
    for end in range(1, 5):
        assert sites[end] == min(sites[end:], key=lambda site: dense(case, [*sites[:end], site], criterion))


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("limits", [{"count": 4}, {"budget": 6.0}, {"count": 3, "budget": 6.0}])
def test_within_one_percent_of_exhaustive_search(criterion, seed, limits):
    case, cost = make(seed), np.random.default_rng(seed).uniform(0.5, 3, 10)
    count, budget = limits.get("count", 10), limits.get("budget", np.inf)
    layouts = [list(sites) for size in range(count + 1) for sites in combinations(range(10), size)]
    least = min(dense(case, sites, criterion) for sites in layouts if cost[sites].sum() <= budget)
    found = place(*case, cost=cost, criterion=criterion, totals=TOTALS, **limits)
    assert len(found.sites) <= count and cost[found.sites].sum() <= budget
    assert dense(case, found.sites, criterion) <= least + 0.01 * abs(least)


def test_screening_stays_close_to_the_full_search(monkeypatch):
    case = make(sites=120)
    full = place(*case, count=6).values[-1]
    monkeypatch.setattr(placement, "STEP_EFFORT", 0)
    assert place(*case, count=6).values[-1] <= 1.05 * full


def test_simulation_confirms_the_predicted_error_and_divergence():
    forward, error, site, prior, sd = case = make()
    found, rng = place(*case, count=4), np.random.default_rng(5)
    at = np.isin(site, found.sites)
    squares, divergences = [], []
    for truth in prior.sample(rng, 2000):
        actual = error @ rng.standard_normal(3)
        data = forward @ truth + actual + sd * rng.standard_normal(len(sd))
        ours = marginal(Problem(forward[at], data[at], prior, sd[at], Gaussian(np.zeros(8), error[at])))
        ideal = best(Problem(forward, data, prior, sd, true_error=actual))
        ratio, shift = np.linalg.solve(ideal.covariance, ours.covariance), ours.mean - ideal.mean
        distance = shift @ np.linalg.solve(ideal.covariance, shift)
        squares.append(np.mean((ours.mean - truth) ** 2))
        divergences.append((ratio.trace() + distance - 5 - np.linalg.slogdet(ratio)[1]) / 2)
    assert np.mean(squares) == pytest.approx(found.values[-1], rel=0.07)
    assert np.mean(divergences) == pytest.approx(score(*case, found.sites, criterion="divergence"), rel=0.07)


@pytest.mark.parametrize("criterion", CRITERIA)
def test_sensors_that_see_nothing_are_not_chosen(criterion):
    forward, error, site, *_ = case = make()
    forward[site < 5] = error[site < 5] = 0
    for limits in ({"count": 5}, {"budget": 8}):
        assert sorted(place(*case, criterion=criterion, totals=TOTALS, **limits).sites) == [5, 6, 7, 8, 9]


def test_a_sensor_that_sees_only_a_broad_error_is_chosen_as_a_reference():
    forward, error = np.array([[1.0], [0.99], [0.0]]), np.full((3, 1), 1e8)
    found = place(forward, error, np.arange(3), Gaussian([0.0], [[1.0]]), 0.1, count=2)
    assert sorted(found.sites) == [0, 2]
    assert found.values[-1] == pytest.approx(1 / (1 + 1 / 0.02))


def test_no_site_or_every_site():
    assert place(*make(), count=0).sites.size == place(*make(), budget=0.5).sites.size == 0
    assert sorted(place(*make(), count=10).sites) == list(range(10))
    assert place(*make(), fixed=range(10), budget=3).sites.size == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"count": 11}, "10 free sites"),
        ({"count": 10, "fixed": [0]}, "9 free sites"),
        ({}, "count of sensors or a budget"),
        ({"budget": -1}, "budget"),
        ({"budget": 3, "cost": [1, 2]}, "cost"),
        ({"count": 1, "fixed": [10]}, "numbered"),
        ({"count": 1, "criterion": "e"}, "one of"),
        ({"count": 1, "criterion": "total"}, "needs totals"),
    ],
)
def test_bad_input_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        place(*make(), **options)
