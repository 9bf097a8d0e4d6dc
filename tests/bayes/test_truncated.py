"""The nonnegative sampler and its approximation, against closed forms, quadrature and rejection sampling."""

import mpmath
import numpy as np
import pytest
from scipy import stats

from adr_inverse.bayes import expectation_propagation
from adr_inverse.bayes.convergence import effective_size, r_hat
from adr_inverse.bayes.gaussian import Gaussian, condition
from adr_inverse.bayes.priors import matern
from adr_inverse.bayes.truncated import approximate_nonnegative, sample_nonnegative


def everywhere(gaussian):
    return np.ones(gaussian.size, dtype=bool)


def sample(gaussian, constrained=None, chains=16, draws=300):
    constrained = everywhere(gaussian) if constrained is None else constrained
    samples = sample_nonnegative(gaussian, constrained, np.random.default_rng(1), chains, draws)
    assert samples.shape == (chains, draws, gaussian.size)
    assert (samples[..., constrained] >= 0).all()
    return samples


def assert_mean(values, expected, reference_error=0.0):
    """Within 4.5 standard errors, of chains that mix."""
    size = effective_size(values)
    assert size.min() > 200
    error = np.hypot(values.std(axis=(0, 1)) / np.sqrt(size), reference_error)
    assert (np.abs(values.mean(axis=(0, 1)) - expected) < 4.5 * error).all()


def exact_moments(location):
    """The mean, variance and log probability of the positive part of N(location, 1)."""
    with mpmath.workdps(80):
        location = mpmath.mpf(location)
        hazard = mpmath.npdf(location) / mpmath.ncdf(location)
        mean = location + hazard
        return float(mean), float(1 - hazard * mean), float(mpmath.log(mpmath.ncdf(location)))


def blurred_pulse(size, noise, length):
    times, readings = np.linspace(0, 1, size), np.linspace(0, 0.8, 200)
    forward = np.exp(-(((readings[:, None] - times) / 0.03) ** 2))
    forward /= forward.sum(axis=1, keepdims=True)
    truth = 1.0 * ((times > 0.3) & (times < 0.45))
    data = forward @ truth / noise + np.random.default_rng(0).standard_normal(len(readings))
    return condition(matern(times, 0, 0.5, length), forward / noise, data)


def with_nuisance():
    """Six smooth constrained components among three free ones, with a wide factor."""
    rng = np.random.default_rng(2)
    smooth = matern(np.arange(6), 0, 1, 3).factor
    factor = np.vstack([np.pad(smooth, [(0, 0), (0, 6)]), rng.standard_normal((3, 12))])
    rotation, order = np.linalg.qr(rng.standard_normal((12, 12)))[0], rng.permutation(9)
    return Gaussian(np.linspace(-0.6, 1, 9)[order], factor[order] @ rotation), order < 6


def by_rejection(gaussian, constrained, count=600_000):
    samples = gaussian.sample(np.random.default_rng(3), count)
    return samples[(samples[:, constrained] >= 0).all(axis=1)]


@pytest.mark.parametrize("location", [-1e4, -300, -8.01, -7.99, -1, 0, 2, 50])
def test_approximation_is_exact_in_one_dimension(location):
    mean, variance, log_probability = exact_moments(location)
    approximation, estimate = approximate_nonnegative(Gaussian([3 * location], [[3]]), np.array([True]))
    assert approximation.mean[0] == pytest.approx(3 * mean, rel=3e-4)
    assert approximation.sd[0] == pytest.approx(3 * np.sqrt(variance), rel=3e-4)
    assert estimate == pytest.approx(log_probability, rel=1e-7, abs=1e-7)


@pytest.mark.parametrize("location", [-40, 0, 1.5])
def test_one_dimension_has_the_truncated_normal_law(location):
    samples = sample(Gaussian([location], [[1]]), chains=4000, draws=1)
    assert stats.kstest(samples.ravel(), stats.truncnorm(-location, np.inf, location).cdf).pvalue > 0.001


@pytest.mark.parametrize("correlation", [-0.999, -0.5, 0.9, 0.999999])
def test_quadrant_has_the_closed_form_mean(correlation):
    gaussian = Gaussian.from_covariance(0, [[1, correlation], [correlation, 1]])
    probability = 0.25 + np.arcsin(correlation) / (2 * np.pi)
    assert_mean(sample(gaussian), (1 + correlation) / (2 * np.sqrt(2 * np.pi) * probability))


def test_independent_components_far_below_zero_in_any_units():
    locations, units = -np.logspace(-1, 4, 60), np.logspace(9, -9, 60)
    mean, variance, _ = np.transpose([exact_moments(location) for location in locations])
    samples = sample(Gaussian(locations * units, np.diag(units))) / units
    assert_mean(samples, mean)
    assert_mean(((samples - mean) ** 2 / variance).mean(axis=2), 1)


@pytest.mark.parametrize("sweeps", [1, 200], ids=["poor approximation", "good approximation"])
def test_moments_match_rejection_sampling(monkeypatch, sweeps):
    monkeypatch.setattr(expectation_propagation, "MOST_SWEEPS", sweeps)
    gaussian, constrained = with_nuisance()
    first, second = np.triu_indices(gaussian.size)

    def moments(values):
        return np.concatenate([values, values[..., first] * values[..., second]], axis=-1)

    kept = moments(by_rejection(gaussian, constrained))
    samples = sample(gaussian, constrained, draws=600)
    assert_mean(moments(samples), kept.mean(axis=0), kept.std(axis=0) / np.sqrt(len(kept)))


def test_approximation_of_one_wall_is_exact_for_the_free_components():
    gaussian, constrained = with_nuisance()[0], np.arange(9) == 2
    location, link = gaussian.mean[2] / gaussian.sd[2], gaussian.covariance[2] / gaussian.sd[2]
    mean, variance, _ = exact_moments(location)
    approximation, _ = approximate_nonnegative(gaussian, constrained)
    assert approximation.mean == pytest.approx(gaussian.mean + link * (mean - location), abs=1e-3)
    covariance = gaussian.covariance - (1 - variance) * np.outer(link, link)
    assert approximation.covariance == pytest.approx(covariance, abs=1e-3)


def test_approximation_matches_dense_sequential_updates():
    # The method itself is 0.08 below the true log probability here, so the reference is the same method.
    gaussian, constrained = with_nuisance()
    part = gaussian.marginal(constrained)
    inverse, (precision, shift, constants) = np.linalg.inv(part.covariance), np.zeros((3, part.size))
    for site in list(range(part.size)) * 40:
        covariance = np.linalg.inv(inverse + np.diag(precision))
        mean = covariance @ (inverse @ part.mean + shift)
        variance = 1 / (1 / covariance[site, site] - precision[site])
        centre, sd = variance * (mean[site] / covariance[site, site] - shift[site]), np.sqrt(variance)
        unit_mean, unit_variance, log_mass = exact_moments(centre / sd)
        precision[site] = (1 / unit_variance - 1) / variance
        shift[site] = unit_mean / (unit_variance * sd) - centre / variance
        overlap = stats.norm(centre, np.sqrt(variance + 1 / precision[site]))
        constants[site] = log_mass - overlap.logpdf(shift[site] / precision[site])
    overlap = stats.multivariate_normal(part.mean, part.covariance + np.diag(1 / precision))
    approximation, estimate = approximate_nonnegative(gaussian, constrained)
    assert estimate == pytest.approx(constants.sum() + overlap.logpdf(shift / precision), abs=1e-6)
    assert approximation.mean[constrained] == pytest.approx(mean, abs=1e-3)
    assert approximation.marginal(constrained).covariance == pytest.approx(covariance, abs=1e-3)


def test_many_correlated_walls_match_quadrature():
    # x = location + common + own / 10, so the components are independent given the common part.
    size, location, own = 150, -20.0, 0.1
    common = np.linspace(15, 25, 20001)
    score = (location + common) / own
    logarithms = stats.norm.logpdf(common) + size * stats.norm.logcdf(score)
    weights = np.exp(logarithms - logarithms.max())
    means = own * (score + np.exp(stats.norm.logpdf(score) - stats.norm.logcdf(score)))
    gaussian = Gaussian(np.full(size, location), np.column_stack([np.ones(size), own * np.eye(size)]))
    assert_mean(sample(gaussian).mean(axis=2), weights @ means / weights.sum())
    log_probability = logarithms.max() + np.log(np.trapezoid(weights, common))
    assert approximate_nonnegative(gaussian, everywhere(gaussian))[1] == pytest.approx(
        log_probability, abs=0.1
    )


def test_singular_factor_gives_an_interval():
    gaussian = Gaussian([-2, 2.5, 0, 7], [[1], [-1], [0], [2]])
    samples = sample(gaussian)
    assert_mean(samples[..., 0] + 2, stats.truncnorm(2, 2.5).mean())
    assert samples[..., 0] + samples[..., 1] == pytest.approx(0.5)
    assert (samples[..., 2] == 0).all()


@pytest.mark.parametrize(("noise", "length"), [(1e-2, 0.05), (1e-6, 0.05), (1e-4, 2.0)])
def test_chains_mix_with_precise_readings_of_a_pulse(noise, length):
    samples = sample(blurred_pulse(100, noise, length), chains=8, draws=400)
    assert r_hat(samples).max() < 1.05
    assert effective_size(samples).min() > 300


def test_samples_ignore_units_and_rounding_errors():
    gaussian, rng = blurred_pulse(100, 1e-3, 0.05), np.random.default_rng(4)
    units = 10 ** rng.uniform(-8, 8, gaussian.size)
    changed = Gaussian(
        units * gaussian.mean * rng.normal(1, 1e-11, gaussian.size),
        units[:, None] * gaussian.factor * rng.normal(1, 1e-11, gaussian.factor.shape),
    )
    samples, others = sample(gaussian, chains=8, draws=100), sample(changed, chains=8, draws=100)
    assert (np.abs(others / units - samples) < 1e-4 * samples.std(axis=(0, 1))).all()


def test_no_constraint_leaves_the_gaussian():
    gaussian, nowhere = with_nuisance()[0], np.zeros(9, dtype=bool)
    assert_mean(sample(gaussian, nowhere), gaussian.mean)
    assert approximate_nonnegative(gaussian, nowhere)[1] == 0


@pytest.mark.parametrize(
    ("gaussian", "constrained", "message"),
    [
        (Gaussian([-1], [[0]]), [True], "no probability"),
        (Gaussian([-1, -1], [[1], [-1]]), [True, True], "no probability"),
        (Gaussian([np.nan], [[1]]), [True], "finite"),
        (Gaussian([0, 0], np.eye(2)), [0, 1], "boolean mask"),
        (Gaussian([0, 0], np.eye(2)), [True], "boolean mask"),
    ],
)
def test_impossible_input_is_refused(gaussian, constrained, message):
    with pytest.raises(ValueError, match=message):
        sample_nonnegative(gaussian, np.array(constrained), np.random.default_rng(0), 2, 2)
    with pytest.raises(ValueError, match=message):
        approximate_nonnegative(gaussian, np.array(constrained))


def test_diagnostics_of_autoregressive_chains():
    memory = np.array([0.0, 0.8])
    draws = np.random.default_rng(5).standard_normal((4, 5000, 2))
    for index in range(1, draws.shape[1]):
        draws[:, index] += memory * draws[:, index - 1]
    assert effective_size(draws) == pytest.approx(20000 * (1 - memory) / (1 + memory), rel=0.15)
    assert r_hat(draws).max() < 1.01
    draws[0, :, 1] += 4
    assert (r_hat(draws) > 1.1).tolist() == [False, True]
