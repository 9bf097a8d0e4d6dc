import tracemalloc
from dataclasses import replace

import mpmath
import numpy as np
import pytest
import scipy.sparse as sparse
from scipy.stats import multivariate_normal

from adr_inverse.bayes import Gaussian, Noise, Problem, approximate, best, enhanced, joint, marginal, matern

METHODS = [best, approximate, enhanced, joint, marginal]


def random_problem(seed, readings, structure="full", kind="scalar", level=0.3):
    """A problem, and a dense factor of its noise's covariance."""
    rng = np.random.default_rng(seed)
    forward = rng.normal(size=(readings, 5))
    if structure == "deficient map":
        forward[:, 3], forward[:, 4] = forward[:, 0], 0
    prior = Gaussian(rng.normal(size=5), rng.normal(size=(5, 3 if structure == "singular prior" else 5)))
    error = Gaussian(rng.normal(size=readings), rng.normal(size=(readings, 2)))
    sd = level * (np.ones(readings) if kind == "scalar" else rng.uniform(0.5, 2, readings))
    root = (
        np.diag(sd) + (kind == "correlated") * level * np.tril(rng.normal(size=(readings, readings)), -1) / 5
    )
    noise = {"scalar": level, "per reading": sd, "correlated": root @ root.T}[kind]
    truth = error.sample(rng, 1)[0]
    data = forward @ prior.sample(rng, 1)[0] + truth + root @ rng.normal(size=readings)
    return Problem(forward, data, prior, noise, error, truth), root


def reference(method, problem, root):
    """The Kalman formulas in 60 digits: mean, covariance and log evidence of θ, or of (θ, z) for `joint`."""
    prior, forward, error = problem.prior, problem.forward, problem.error
    if method is joint:
        prior, forward = Gaussian.independent(prior, Gaussian.standard(2)), np.hstack([forward, error.factor])
    elif method in (enhanced, marginal):
        root = np.hstack([root, error.factor])
    shift = {best: problem.true_error, approximate: 0 * error.mean}.get(method, error.mean)
    with mpmath.workdps(60):
        mean, factor, forward, root, data, shift = (
            mpmath.matrix(each) for each in (prior.mean, prior.factor, forward, root, problem.data, shift)
        )
        covariance, residual = factor * factor.T, data - shift - forward * mean
        total = forward * covariance * forward.T + root * root.T
        inverse = total**-1
        gain = covariance * forward.T * inverse
        evidence = -((residual.T * inverse * residual)[0] + mpmath.log(mpmath.det(2 * mpmath.pi * total))) / 2
        mean, covariance = mean + gain * residual, covariance - gain * forward * covariance
        return np.array(mean.tolist(), float)[:, 0], np.array(covariance.tolist(), float), float(evidence)


@pytest.mark.parametrize("level", [0.3, 1e-9])
@pytest.mark.parametrize("structure", ["full", "deficient map", "singular prior"])
@pytest.mark.parametrize(("readings", "kind"), [(3, "per reading"), (10, "scalar"), (10, "correlated")])
def test_each_posterior_matches_extended_precision(readings, kind, structure, level):
    problem, root = random_problem(readings, readings, structure, kind, level)
    tolerance = 1e-13 / level
    for method in METHODS:
        # Ignoring an error of 1e9 noise sds leaves a residual that makes a deficient map ill-posed in floats.
        posed = replace(problem, data=problem.data - problem.true_error) if method is approximate else problem
        found = method(posed)
        mean, covariance, evidence = reference(method, posed, root)
        sd = np.sqrt(covariance.diagonal())
        assert (np.abs(found.mean - mean) <= tolerance * sd).all()
        assert (np.abs(found.covariance - covariance) <= tolerance * np.outer(sd, sd)).all()
        assert (found.covariance.diagonal() >= 0).all()
        assert found.log_evidence == pytest.approx(evidence, abs=10 * tolerance)


@pytest.mark.parametrize("level", [0.3, 1e-9])
def test_the_approximate_posterior_of_biased_data(level):
    problem, root = random_problem(0, 10, level=level)
    mean, _, evidence = reference(approximate, problem, root)
    assert approximate(problem).mean == pytest.approx(mean, rel=1e-11)
    assert approximate(problem).log_evidence == pytest.approx(evidence, rel=1e-11)


@pytest.mark.parametrize("method", [best, enhanced, marginal])
def test_the_best_determined_directions_keep_their_accuracy(method):
    rng = np.random.default_rng(1)
    forward = rng.normal(size=(30, 20))
    forward[:, :4] = 0
    prior = matern(np.linspace(0, 1, 20), 0, 1, 0.3)
    forward = forward @ np.linalg.qr(rng.normal(size=(20, 20)))[0]
    data = forward @ prior.sample(rng, 1)[0]
    found = method(Problem(forward, data, prior, 1e-9, true_error=np.zeros(30)))
    assert np.abs(forward @ found.mean - data).max() < 1e-13
    leverage = (np.linalg.svd(forward)[0][:, :16] ** 2).sum(axis=1)
    assert found.predict(forward).sd == pytest.approx(1e-9 * np.sqrt(leverage), rel=1e-5, abs=0)


@pytest.mark.parametrize("readings", [1, 7, 20_000])
def test_enhanced_noise_equals_marginal(readings):
    rng = np.random.default_rng(readings)
    error = Gaussian(rng.normal(size=readings), rng.normal(size=(readings, 9)))
    forward, data, sd = rng.normal(size=(readings, 6)), rng.normal(size=readings), rng.uniform(1, 2, readings)
    problem = Problem(forward, data, matern(np.arange(6), 1, 2, 3), sd, error)
    first, second = enhanced(problem), marginal(problem)
    assert first.mean == pytest.approx(second.mean)
    assert first.covariance == pytest.approx(second.covariance)
    assert first.log_evidence == pytest.approx(second.log_evidence)


def test_many_readings_pass_through_in_pieces():
    rng = np.random.default_rng(1)
    forward, data, sd = rng.normal(size=(100_000, 20)), rng.normal(size=100_000), rng.uniform(1, 2, 100_000)
    problem = Problem(forward, data, Gaussian.standard(20), sd)
    tracemalloc.start()
    found = marginal(problem)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    weighted = forward.T / sd**2
    assert found.mean == pytest.approx(np.linalg.solve(np.eye(20) + weighted @ forward, weighted @ data))
    assert peak < forward.nbytes / 2


def test_the_joint_posterior_gives_the_model_error():
    problem, root = random_problem(2, 8)
    prior, error = problem.prior.predict(problem.forward), problem.error
    gain = error.covariance @ np.linalg.inv(prior.covariance + error.covariance + root @ root.T)
    found = joint(problem).error
    assert found.mean == pytest.approx(error.mean + gain @ (problem.data - prior.mean - error.mean))
    assert found.covariance == pytest.approx(error.covariance - gain @ error.covariance)


def test_bands_cover_95_percent_over_draws_from_the_prior():
    problem, root = random_problem(3, 12, kind="per reading")
    rng, draws = np.random.default_rng(4), 2000
    truths = problem.prior.sample(rng, draws)
    readings = (
        truths @ problem.forward.T + problem.error.sample(rng, draws) + rng.normal(size=(draws, 12)) @ root.T
    )

    def coverage(method):
        low, high = np.swapaxes([method(replace(problem, data=data)).band() for data in readings], 0, 1)
        return ((low <= truths) & (truths <= high)).mean(axis=0)

    assert coverage(marginal) == pytest.approx(0.95, abs=3 * np.sqrt(0.95 * 0.05 / draws))
    assert coverage(approximate).mean() < 0.6


def test_samples_follow_the_posterior():
    posterior = marginal(random_problem(5, 4)[0])
    draws = posterior.sample(np.random.default_rng(6), 40_000)
    assert (draws.mean(axis=0) - posterior.map) / posterior.sd == pytest.approx(0, abs=0.02)
    assert (np.cov(draws.T) - posterior.covariance) / np.outer(posterior.sd, posterior.sd) == pytest.approx(
        0, abs=0.03
    )


def test_a_certain_prior_and_no_readings():
    problem, root = random_problem(7, 6)
    certain = replace(
        problem, prior=Gaussian(problem.prior.mean, np.zeros((5, 0))), error=None, true_error=np.zeros(6)
    )
    empty = Problem(np.zeros((0, 5)), [], problem.prior, 1.0, true_error=[])
    density = multivariate_normal(problem.forward @ problem.prior.mean, root @ root.T).logpdf(problem.data)
    for method in METHODS:
        assert not method(certain).sd.any()
        assert method(certain).log_evidence == pytest.approx(density)
        assert method(empty).covariance == pytest.approx(problem.prior.covariance)


def test_banded_and_mixed_noise_match_their_dense_covariance():
    banded = sparse.diags_array([0.4, 1.0, 0.4], offsets=[-1, 0, 1], shape=(6, 6))
    mixing = sparse.csr_array(np.eye(6) - 0.7 * np.eye(6, k=-2))
    unmix, extra = np.linalg.inv(mixing.toarray()), np.linspace(0, 1, 6)
    dense = unmix @ banded.toarray() @ unmix.T
    for noise, covariance in [
        (Noise.of(banded, 6), banded.toarray()),
        (Noise.correlated(banded, mixing), dense),
        (Noise.correlated(banded, mixing).widened(extra), dense + np.diag(extra**2)),
    ]:
        white = noise.whiten(np.eye(6))
        assert white @ covariance @ white.T == pytest.approx(np.eye(6))
        assert noise.log_normaliser == pytest.approx(multivariate_normal(cov=covariance).logpdf(np.zeros(6)))
        assert noise.whiten(noise.sample(np.random.default_rng(9))) == pytest.approx(
            np.random.default_rng(9).normal(size=6)
        )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"noise": 0.0}, "positive and finite"),
        ({"noise": np.ones(3)}, "does not fit 4"),
        ({"noise": np.ones((4, 4))}, "positive definite"),
        ({"noise": np.tri(4).T}, "symmetric"),
        ({"data": np.full(4, np.nan)}, "must be finite"),
        ({"forward": np.full((4, 5), np.nan)}, "must be finite"),
        ({"forward": np.ones((4, 2))}, "forward must be"),
        ({"true_error": np.ones(2)}, "size 4"),
        ({"true_error": None}, "needs the problem's true_error"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        best(replace(random_problem(0, 4)[0], **change))
