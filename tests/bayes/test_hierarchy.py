import numpy as np
import pytest
import scipy.sparse as sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from adr_inverse.bayes import Gaussian
from adr_inverse.bayes.hierarchy import Hierarchy
from adr_inverse.bayes.mixture import Mixture
from adr_inverse.bayes.sampling import climb, laplace, run_chains, weigh
from adr_inverse.bayes.selection import coefficients
from adr_inverse.bayes.terms import Discrepancy, Readings, Term, Unknown
from adr_inverse.bayes.tiling import Tiling


def matern(distance):
    return (1 + np.sqrt(3) * distance) * np.exp(-np.sqrt(3) * distance)


@settings(max_examples=30)
@given(st.integers(0, 10**6), st.sampled_from([None, False, True]), st.booleans())
def test_evidence_and_posterior_match_the_dense_formulas(seed, smooth, uneven):
    rng = np.random.default_rng(seed)
    sensor, nodes = np.repeat([0, 1, 2], [14, 1, 9]), np.linspace(0, 1, 7)
    time = np.concatenate([np.cumsum(rng.uniform(0.02, 0.2, count)) for count in (14, 1, 9)])
    matrix, values, variances = rng.normal(size=(24, 11)), rng.normal(size=24), rng.uniform(0.5, 2, 24)
    profile = rng.uniform(0.1, 1, 24) if uneven else np.ones(24)
    discrepancy = (
        None if smooth is None else Discrepancy(Unknown("r", 2, 2), Unknown("t", 0.3, 2), smooth, profile)
    )
    wanted = Term("a", slice(0, 7), Unknown("s", 1, 2), None, Unknown("l", 0.3, 2), tuple(nodes))
    readings = Readings(
        values, sensor, time, sparse.diags_array(variances, format="csr"), Unknown("n", 0.5, 2)
    )
    hierarchy = Hierarchy(
        readings, lambda _: matrix, (wanted,), (Term("b", slice(7, 10), 0.7, 2.0),), discrepancy
    )
    scores = rng.normal(size=hierarchy.dimension)
    size = {unknown.key: hierarchy.value(unknown, scores) for unknown in hierarchy.unknowns}

    prior, mean = np.zeros((10, 10)), np.r_[np.zeros(7), np.full(3, 2.0)]
    prior[:7, :7], prior[7:, 7:] = (
        size["s"] ** 2 * (1 + matern(abs(nodes[:, None] - nodes) / size["l"])),
        0.49 * np.eye(3),
    )
    noise = np.diag(variances)
    if discrepancy:
        lags = abs(time[:, None] - time) / size["t"]
        kernel = (
            (matern(lags) if smooth else np.exp(-lags))
            * (sensor[:, None] == sensor)
            * np.outer(profile, profile)
        )
        noise = noise + size["r"] ** 2 * np.median(variances) * kernel
    forward = matrix[:, :10]
    total, expected = forward @ prior @ forward.T + size["n"] ** 2 * noise, forward @ mean + matrix[:, 10]
    gain = prior @ forward.T @ np.linalg.inv(total)

    posterior = coefficients(hierarchy, scores)
    assert hierarchy.log_evidence(scores) == pytest.approx(
        stats.multivariate_normal(expected, total).logpdf(values), rel=1e-6
    )
    assert posterior.log_evidence == pytest.approx(hierarchy.log_evidence(scores))
    np.testing.assert_allclose(posterior.mean, mean + gain @ (values - expected), atol=1e-6)
    np.testing.assert_allclose(posterior.covariance, prior - gain @ forward @ prior, atol=1e-6)


def banana(x):
    return stats.norm.logpdf(x[0], 0.5, 0.3) + stats.norm.logpdf(x[1], x[0] ** 2, 0.1) + 3.0


def test_importance_sampling_and_chains_find_a_curved_law():
    rng = np.random.default_rng(0)
    weighted = weigh(banana, laplace(banana, climb(banana, np.zeros(2))[0]), rng, 600, 3000)
    chains = run_chains(banana, weighted, rng, 2, 800, 20_000)
    assert weighted.log_evidence == pytest.approx(3.0, abs=0.08)
    for draws in (weighted, chains):
        np.testing.assert_allclose(draws.weights @ draws.points, [0.5, 0.34], atol=0.04)
        assert draws.weights @ (draws.points[:, 0] - 0.5) ** 2 == pytest.approx(0.09, rel=0.2)


def test_tiling_finds_two_narrow_modes():
    def density(x):
        heights = [
            np.log(w) - np.sum((x - m) ** 2) / 2e-4 - np.log(2e-4 * np.pi)
            for w, m in ((0.3, [-1.1, 0.4]), (0.7, [1.7, -0.9]))
        ]
        return np.logaddexp(*heights)

    tiling = Tiling.regular(density, np.full(2, -4.0), np.full(2, 4.0)).refined(density)
    assert np.prod(tiling.sizes, axis=1).sum() == pytest.approx(64)
    assert tiling.log_integral == pytest.approx(0, abs=0.05)
    assert tiling.shares()[tiling.centres[:, 0] < 0].sum() == pytest.approx(0.3, abs=0.02)


def test_a_mixture_has_the_quantiles_of_its_density():
    marginals = Mixture([Gaussian([0.0], [[1.0]]), Gaussian([3.0], [[0.2]])]).leading(1)
    for probability in (0.025, 0.975):
        point = marginals.quantile(probability)[0]
        assert (stats.norm.cdf(point) + stats.norm.cdf(point, 3, 0.2)) / 2 == pytest.approx(
            probability, abs=1e-9
        )
    assert marginals.sd[0] == pytest.approx(np.sqrt(0.52 + 2.25))
