from dataclasses import replace

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

from adr_inverse.bayes import Gaussian, Problem, approximate, best, marginal, matern
from adr_inverse.design import error_from_basis, error_from_samples, project


def make(seed=0, scale=1.0, readings=60, rank=12, decay=0.5):
    """A problem whose error is `scale` times its stated size, and the true unknowns."""
    rng = np.random.default_rng(seed)
    prior = matern(np.linspace(0, 1, 7), 1.0, 2.0, 0.3)
    forward = rng.standard_normal((readings, 7))
    shapes = rng.standard_normal((readings, rank)) + forward @ rng.standard_normal((7, rank))
    error = Gaussian(rng.standard_normal(readings), shapes * decay ** np.arange(rank))
    sd = rng.uniform(0.1, 0.3, readings)
    truth, actual = prior.sample(rng, 1)[0], scale * error.sample(rng, 1)[0]
    data = forward @ truth + actual + sd * rng.standard_normal(readings)
    return Problem(forward, data, prior, sd, error, actual), truth


def test_exact_projection_makes_the_approximate_posterior_the_best():
    problem, _ = make(scale=100)
    projection = project(problem, exact=True)
    assert (projection.directions, projection.bias_left, projection.useful) == (13, 0, True)
    assert_allclose(projection.posterior.mean, best(projection.problem).mean, atol=1e-10)
    assert_allclose(projection.apply(problem.error.factor), 0, atol=1e-11)
    assert project(problem, 1000).directions == 13


def test_correlated_noise_becomes_standard_normal():
    covariance = scipy.linalg.toeplitz(0.04 * 0.7 ** np.arange(60))
    problem = replace(make()[0], noise=covariance)
    projection = project(problem, 5)
    operator = projection.apply(np.eye(60))
    assert_allclose(operator @ covariance @ operator.T, np.eye(55), atol=1e-12)
    assert_allclose(projection.problem.data, operator @ problem.data, atol=1e-10)


@pytest.mark.parametrize("removed", [0, 1, 6, 13])
def test_trade_off_matches_dense_formulas(removed):
    problem, _ = make(scale=4)
    projection = project(problem, removed)
    forward = problem.forward / problem.noise[:, None]
    error = np.column_stack([problem.error.factor, problem.error.mean]) / problem.noise[:, None]
    kept = np.linalg.svd(error)[0][:, removed:]
    seen, stated = kept.T @ forward, problem.prior.covariance
    covariance = np.linalg.inv(np.linalg.inv(stated) + seen.T @ seen)
    bias = projection.error_scale * np.linalg.norm(covariance @ seen.T @ kept.T @ error, axis=1)
    left, whole = (np.linalg.slogdet(np.eye(7) + stated @ rows.T @ rows)[1] for rows in (seen, forward))
    expected = {
        "directions": removed,
        "bias": np.sqrt(np.mean(bias**2)),
        "sd": np.sqrt(covariance.trace() / 7),
        "information_lost": 1 - left / whole,
    }
    assert {name: row[removed] for name, row in projection.trade_off.items()} == pytest.approx(expected)
    assert projection.bias_left == pytest.approx(np.sqrt(np.mean(bias**2 / covariance.diagonal())))
    assert projection.information_lost == pytest.approx(1 - left / whole)
    assert_allclose(projection.posterior.covariance, covariance, atol=1e-12)


def test_scale_maximises_the_dense_evidence():
    problem, _ = make(scale=30)
    error = np.column_stack([problem.error.factor, problem.error.mean])
    rest = np.diag(problem.noise**2) + problem.prior.predict(problem.forward).covariance
    residual = problem.data - problem.forward @ problem.prior.mean

    def misfit(scale):
        covariance = rest + scale**2 * error @ error.T
        return residual @ np.linalg.solve(covariance, residual) + np.linalg.slogdet(covariance)[1]

    assert project(problem).error_scale == pytest.approx(min(np.geomspace(1, 300, 600), key=misfit), rel=0.03)
    assert project(make(scale=0.01)[0]).error_scale == 1


@pytest.mark.parametrize("scale", [1, 10, 1000])
def test_default_rule_is_calibrated_whatever_the_size_of_the_error(scale):
    inside = []
    for seed in range(60):
        problem, truth = make(seed, scale, rank=25)
        low, high = project(problem).posterior.band()
        inside.append((low < truth) & (truth < high))
    assert np.mean(inside) >= 0.9


@pytest.mark.parametrize("seed", range(8))
def test_default_rule_comes_closest_to_the_marginal_mean_at_the_estimated_scale(seed):
    problem, _ = make(seed, scale=5, decay=0.3)
    chosen, unit = project(problem), approximate(problem).sd
    error = chosen.error_scale * np.column_stack([problem.error.factor, problem.error.mean])
    target = marginal(replace(problem, error=error_from_basis(error))).mean
    average, given_data = [], []
    for removed in range(14):
        projection = project(problem, removed)
        posterior = projection.posterior
        leak = posterior.covariance @ projection.problem.forward.T @ projection.apply(error)
        average.append(np.sum((posterior.sd**2 + (leak**2).sum(axis=1)) / unit**2))
        given_data.append(np.sum(((posterior.mean - target) / unit) ** 2))
    assert chosen.directions == min(range(np.argmin(average), 14), key=given_data.__getitem__)


def test_a_broad_background_does_not_hide_the_scale():
    problem, _ = make(scale=30)
    broad = Gaussian(problem.error.mean, np.column_stack([problem.error.factor, np.full(60, 1e7)]))
    with_background = project(replace(problem, error=broad, data=problem.data + 500))
    assert with_background.error_scale == pytest.approx(project(problem).error_scale, rel=0.15)


def test_compressed_rows_give_the_same_answer():
    problem, _ = make(scale=8, readings=20_000)
    columns = np.column_stack([problem.forward, problem.error.factor, problem.error.mean, problem.data])
    rows = np.linalg.qr(columns / problem.noise[:, None], mode="r")
    small = Problem(rows[:, :7], rows[:, -1], problem.prior, 1.0, Gaussian(rows[:, -2], rows[:, 7:-2]))
    one, other = project(problem), project(small)
    assert (one.directions, one.error_scale) == (other.directions, other.error_scale)
    assert_allclose(one.posterior.mean, other.posterior.mean, atol=1e-9)


@pytest.mark.parametrize("exact", [False, True])
def test_nothing_is_left_when_the_error_mimics_the_source(exact):
    problem, _ = make()
    projection = project(replace(problem, error=error_from_basis(problem.forward, 50)), exact=exact)
    assert not projection.useful
    assert projection.information_lost == pytest.approx(1)
    assert_allclose(projection.posterior.covariance, problem.prior.covariance, atol=1e-10)


def test_every_reading_can_be_removed():
    problem, _ = make(readings=5)
    projection = project(problem, exact=True)
    assert not projection.useful
    assert_allclose(projection.posterior.mean, problem.prior.mean)


def test_without_model_error_nothing_is_removed():
    problem = replace(make()[0], error=None)
    projection = project(problem)
    assert (projection.directions, projection.information_lost, projection.error_scale) == (0, 0, 1)
    assert_allclose(projection.posterior.mean, approximate(problem).mean)


def test_samples_and_a_basis_of_one_range_agree():
    problem, _ = make(rank=4)
    samples = problem.error.sample(np.random.default_rng(1), 30)
    assert_allclose(error_from_samples(samples).covariance, np.cov(samples.T), atol=1e-12)
    basis = np.column_stack([problem.error.factor, problem.error.mean])
    one, other = (
        project(replace(problem, error=error), exact=True)
        for error in (error_from_samples(samples), error_from_basis(basis))
    )
    assert one.directions == other.directions == 5
    assert_allclose(one.posterior.mean, other.posterior.mean)


def test_bad_input_is_refused():
    with pytest.raises(ValueError, match="not negative"):
        project(make()[0], -1)
    with pytest.raises(ValueError, match="either"):
        project(make()[0], 2, exact=True)
    with pytest.raises(ValueError, match="two samples"):
        error_from_samples(np.ones((1, 5)))
