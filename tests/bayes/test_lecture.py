import runpy
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import multivariate_normal, norm, truncnorm, uniform

from adr_inverse.bayes import (
    Gaussian,
    GridDensity,
    Problem,
    approximate,
    hellinger,
    kullback_leibler,
    lecture_bounds,
    total_variation,
)

SCRIPT = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "lecture.py"))


@pytest.mark.parametrize("data", [-3, 0.3, 1.5])
def test_example_11(data):
    posterior, limits = SCRIPT["example_11"](data), (np.array([-1, 1]) - data) / 0.5
    exact = truncnorm(*limits, data, 0.5)
    assert (posterior.mean[0], posterior.sd[0]) == pytest.approx((exact.mean(), exact.std()), abs=1e-8)
    assert posterior.map[0] == pytest.approx(np.clip(data, -1, 1), abs=2e-5)
    assert posterior.density[::5000] == pytest.approx(exact.pdf(posterior.points[::5000, 0]))
    assert np.exp(posterior.log_evidence) == pytest.approx(np.diff(norm.cdf(limits))[0] / 2)


def test_example_12_in_sequence_and_in_one_go():
    posterior, exact = SCRIPT["example_12"](), truncnorm(-1.1, -0.1, 0.2 / np.e, 1 / np.e)
    found = (posterior.mean[0], posterior.sd[0], posterior.map[0])
    assert found == pytest.approx((exact.mean(), exact.std(), 0.1 / np.e), abs=5e-6)
    assert np.exp(posterior.log_evidence) == pytest.approx(
        (norm.cdf(-0.1) - norm.cdf(-1.1)) / (5 * np.e), rel=2e-5
    )
    at_once = GridDensity.on_box(lambda u: 0, (-1, 4), len(posterior.points)).update(
        lambda u: np.e * np.hstack([u, u]),
        lambda noise: norm.logpdf(noise[:, 0]) + uniform(-0.5, 1).logpdf(noise[:, 1]),
        [0.2, -0.4],
    )
    assert at_once.total_variation(posterior) < 1e-13
    assert at_once.log_evidence == pytest.approx(posterior.log_evidence)


def test_the_script_runs(capsys):
    SCRIPT["main"]()
    assert "-0.129463   0.103560   0.036788" in capsys.readouterr().out


def test_the_grid_agrees_with_the_gaussian_formulas():
    forward, covariance = np.array([[1, 0.5], [0, 1], [1, -1]]), np.eye(3) + 0.3
    prior = GridDensity.on_box(norm.logpdf, [(-8, 8), (-7, 7)], [300, 250])
    grids, laws = [], []
    for data in ([1, 0, 0.5], [0, 1, 0.2]):
        grids.append(prior.update(lambda u: u @ forward.T, multivariate_normal(cov=covariance).logpdf, data))
        laws.append(approximate(Problem(forward, data, Gaussian.standard(2), covariance)))
    assert grids[0].mean == pytest.approx(laws[0].mean)
    assert grids[0].covariance == pytest.approx(laws[0].covariance)
    assert grids[0].log_evidence == pytest.approx(laws[0].log_evidence)
    assert grids[0].hellinger(grids[1]) == pytest.approx(hellinger(*laws))
    assert grids[0].kullback_leibler(grids[1]) == pytest.approx(kullback_leibler(*laws))
    assert grids[0].total_variation(grids[1]) == pytest.approx(total_variation(*laws).value, rel=1e-4)


def test_conditional_expectation_is_the_l2_projection():
    law = GridDensity.on_box(
        multivariate_normal(cov=[[1, 0.6], [0.6, 1]]).logpdf, [(-8, 8), (-3, 3)], [80, 12]
    )
    found = law.conditional_expectation(lambda u: u[:, 0], lambda u: u[:, 1])[:, 0]
    assert found == pytest.approx(0.6 * law.points[:, 1])
    indicators, root = law.points[:, [1]] == np.unique(law.points[:, 1]), np.sqrt(law.weights)
    fit = np.linalg.lstsq(root[:, None] * indicators, root * law.points[:, 0])[0]
    assert found == pytest.approx(indicators @ fit)
    assert law.weights @ found**2 < law.expectation(lambda u: u[:, 0] ** 2)[0]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.integers(0, 10**6), st.floats(-6, 1))
def test_lemmas_15_to_18(seed, exponent):
    base, change, values = np.random.default_rng(seed).normal(size=(3, 50, 2))
    base[:5] = -np.inf
    p, q = (GridDensity.on_box(lambda u, s=s: base + s * change, (0, 1), 50) for s in (0, 10**exponent))
    for found in (lecture_bounds(p, q), lecture_bounds(p, q, lambda u: values)):
        assert {name[:8] for name in found} == {f"Lemma {number}" for number in range(15, 19)}
        assert all(0 < bound.quantity <= bound.bound < np.inf for bound in found.values())


def test_disjoint_densities_are_as_far_apart_as_can_be():
    p, q = (GridDensity.on_box(uniform(start, 1).logpdf, (0, 2), 10) for start in (0, 1))
    assert (p.hellinger(q), p.total_variation(q), p.kullback_leibler(q)) == pytest.approx((1, 1, np.inf))


def test_an_error_of_order_delta_moves_the_posterior_by_order_delta():
    study = SCRIPT["stability_study"]()
    assert study.order == pytest.approx(1, abs=0.01)
    for moves in (study.hellinger, study.total_variation, study.mean_shift):
        assert moves[1:] / study.sizes[1:] == pytest.approx(moves[-1] / study.sizes[-1], rel=0.1)


def test_bad_input_is_named():
    prior = GridDensity.on_box(norm.logpdf, (-1, 1), 10)
    for call, message in [
        (lambda: prior.update(np.sin, uniform.logpdf, 9), "zero on the whole grid"),
        (lambda: prior.update(np.sin, norm.logpdf, np.nan), "not a number"),
        (lambda: prior.update(np.sin, norm.logpdf, [1, 2]), "gives 1 readings"),
        (lambda: prior.update(np.transpose, norm.logpdf, 1), "one row for each"),
        (lambda: prior.hellinger(GridDensity.on_box(norm.logpdf, (0, 1), 10)), "same grid"),
        (lambda: GridDensity.on_box(norm.logpdf, (1, 0), 10), "low < high"),
        (lambda: GridDensity.on_box(norm.logpdf, [(0, 1)] * 9, 1000), "cells in all"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
