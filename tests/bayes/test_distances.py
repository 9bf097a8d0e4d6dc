import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import quad
from scipy.stats import chi2, multivariate_normal, norm

from adr_inverse.bayes import Gaussian, hellinger, kullback_leibler, total_variation


def exact(p, q):
    """The textbook formulas for KL and Hellinger, in 250 digits."""
    with mpmath.workdps(250):
        first, second = (mpmath.matrix(law.factor) * mpmath.matrix(law.factor).T for law in (p, q))
        shift = mpmath.matrix(p.mean) - mpmath.matrix(q.mean)
        ratio, middle = second**-1 * first, (first + second) / 2
        trace = sum(ratio[i, i] for i in range(p.size))
        divergence = (trace - p.size - mpmath.log(mpmath.det(ratio)) + (shift.T * second**-1 * shift)[0]) / 2
        overlap = (mpmath.det(first) * mpmath.det(second) / mpmath.det(middle) ** 2) ** 0.25
        overlap *= mpmath.exp(-(shift.T * middle**-1 * shift)[0] / 8)
        return float(divergence), float(mpmath.sqrt(1 - overlap))


def random_pair(rng, size=4, apart=0.3):
    q = Gaussian(rng.normal(size=size), rng.normal(size=(size, size + 2)))
    return Gaussian(
        q.mean + apart * rng.normal(size=size), q.factor + apart * rng.normal(size=q.factor.shape)
    ), q


@pytest.mark.parametrize("apart", [3, 0.1, 1e-4, 1e-9, 1e-14])
def test_nearly_equal_laws_keep_their_digits(apart):
    p, q = random_pair(np.random.default_rng(0), apart=apart)
    assert (kullback_leibler(p, q), hellinger(p, q)) == pytest.approx(exact(p, q), rel=1e-11, abs=0)


@pytest.mark.parametrize("turned", [False, True])
def test_nearly_singular_laws(turned):
    rng = np.random.default_rng(1)
    matrix = np.diag([1, 1e-3, 1e-6, 1e-10] if turned else [1e30, 1, 1e-20, 1e-40])
    matrix = np.linalg.qr(rng.normal(size=(4, 4)))[0] @ matrix if turned else matrix
    p, q = (law.predict(matrix) for law in random_pair(rng))
    assert (kullback_leibler(p, q), hellinger(p, q)) == pytest.approx(exact(p, q), rel=1e-5)


def test_one_law_far_narrower_than_the_other():
    p, q = random_pair(np.random.default_rng(2))
    p = Gaussian(p.mean, p.factor * [1, 1, 1e-9, 1e-9, 1e-9, 1e-9])
    assert kullback_leibler(p, q) == pytest.approx(exact(p, q)[0], rel=1e-6)
    assert kullback_leibler(q, p) == pytest.approx(exact(q, p)[0], rel=1e-5)


@pytest.mark.parametrize("seed", range(20))
def test_singular_laws_are_compared_on_their_support(seed):
    rng = np.random.default_rng(seed)
    p, q = random_pair(rng, size=3)
    embedding, offset = rng.normal(size=(7, 3)), 100 * rng.normal(size=7)
    embedding[2] = 0
    wide_p, wide_q = p.predict(embedding, offset), q.predict(embedding, offset)
    assert (kullback_leibler(wide_p, wide_q), hellinger(wide_p, wide_q)) == pytest.approx(exact(p, q))
    for other in (
        Gaussian(wide_p.mean + 1e-6 * np.eye(7)[0], wide_p.factor),
        Gaussian(wide_p.mean, wide_p.factor[:, :2]),
        Gaussian(wide_q.mean, wide_p.factor * np.arange(1, 8)[:, None]),
    ):
        assert kullback_leibler(other, wide_q) == kullback_leibler(wide_q, other) == np.inf
        assert hellinger(other, wide_q) == total_variation(other, wide_q).value == 1


def test_equal_laws_and_point_masses():
    p, _ = random_pair(np.random.default_rng(3))
    point = Gaussian(p.mean, np.zeros((4, 0)))
    for law in (p, point):
        assert kullback_leibler(law, law) == hellinger(law, law) == total_variation(law, law).value == 0
    assert hellinger(point, p) == hellinger(point, Gaussian(p.mean + 1, point.factor)) == 1
    with pytest.raises(ValueError, match="sizes 4 and 2"):
        hellinger(p, Gaussian.standard(2))


@pytest.mark.parametrize(("mean", "sd"), [(0, 2), (1, 0.3), (-2, 1.01), (0.7, 1)])
def test_total_variation_on_a_line_is_exact(mean, sd):
    reference = quad(lambda x: abs(norm.pdf(x, mean, sd) - norm.pdf(x)) / 2, -20, 20, limit=200)[0]
    found = total_variation(Gaussian([mean], [[sd]]), Gaussian.standard(1))
    assert found.value == pytest.approx(reference, abs=1e-7)
    assert found.error < 1e-14


def test_sampled_total_variation_matches_quadrature():
    p, q = random_pair(np.random.default_rng(4), size=2, apart=0.6)
    axis = np.linspace(-15, 15, 601)
    points = np.stack(np.meshgrid(axis, axis), axis=-1)
    first, second = (multivariate_normal(law.mean, law.covariance).pdf(points) for law in (p, q))
    found = total_variation(p, q, np.random.default_rng(5))
    assert abs(found.value - np.abs(first - second).sum() * 0.05**2 / 2) < 3 * found.error < 0.01


def test_sampled_total_variation_of_nearly_equal_laws():
    step, size = 2.0**-40, 5
    found = total_variation(Gaussian(np.zeros(size), (1 + step) * np.eye(size)), Gaussian.standard(size))
    first_order = 2 * step * size * chi2.pdf(size, size)
    assert abs(found.value - first_order) < 3 * found.error < 0.03 * first_order


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.integers(0, 10**6), st.integers(1, 5), st.floats(-8, 0.5))
def test_the_distances_bound_each_other(seed, size, exponent):
    p, q = random_pair(np.random.default_rng(seed), size, 10**exponent)
    variation, error = total_variation(p, q)
    distance = hellinger(p, q)
    assert distance == pytest.approx(hellinger(q, p), rel=1e-8, abs=0)
    assert distance**2 <= variation + 4 * error
    assert variation - 4 * error <= min(np.sqrt(2) * distance, np.sqrt(kullback_leibler(p, q) / 2))
