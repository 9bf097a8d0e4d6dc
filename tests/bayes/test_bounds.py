from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import quad

from adr_inverse.bayes import (
    Gaussian,
    Problem,
    approximate,
    best,
    bounds,
    enhanced,
    joint,
    kullback_leibler,
    sampled_bounds,
    verdict,
)

LEMMAS = ["2.2", "2.4", "2.6", "2.9", "2.11", "B.1"]
PROPOSITIONS = ["2.3", "2.5", "2.7", "2.10", "2.12", "B.2", "2.13"]
NAMES = {"Theorem 2.1", *(f"Lemma {n}" for n in LEMMAS), *(f"Proposition {n}" for n in PROPOSITIONS)}


def weak_problem(rng, readings=3, unknowns=2, error=0.05, signal=0.1):
    """Misfits well below 1, which keeps the exponential constants small."""
    sd = rng.uniform(0.5, 2, readings)
    scale = sd / np.sqrt(readings)
    prior = Gaussian(rng.normal(size=unknowns), rng.normal(size=(unknowns, unknowns)) / unknowns)
    forward = signal * scale[:, None] * rng.normal(size=(readings, unknowns))
    mean, truth, *factor = error * scale * rng.normal(size=(4, readings))
    data = forward @ prior.mean + signal * scale * rng.normal(size=readings)
    return Problem(forward, data, prior, sd, Gaussian(mean, np.transpose(factor)), truth)


def check(found):
    assert set(found) >= NAMES
    for name, bound in found.items():
        assert np.isfinite(bound.log_bound), name
        assert 0 <= bound.quantity - 4 * bound.error <= bound.bound * (1 + 1e-9), name
        if bound.remainder is not None:
            assert bound.quantity + bound.remainder == pytest.approx(bound.bound, rel=1e-6, abs=0), name


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.integers(0, 10**6), st.integers(1, 12), st.integers(1, 4), st.floats(-5, -1.5))
def test_every_inequality_where_it_says_something(seed, readings, unknowns, exponent):
    rng = np.random.default_rng(seed)
    found = bounds(weak_problem(rng, readings, unknowns, 10**exponent), rng)
    check(found)
    assert all(bound.bound < 1 for name, bound in found.items() if not name.startswith("Lemma"))


@pytest.mark.parametrize("size", [3, 1e4])
def test_every_inequality_when_the_constants_overflow(size):
    rng = np.random.default_rng(1)
    found = bounds(weak_problem(rng, 20, 4, size, 10 * size), rng)
    check(found)
    assert found["Proposition 2.3"].bound == np.inf


@settings(derandomize=True, deadline=None, max_examples=15)
@given(st.integers(0, 10**6), st.floats(-4, -1.5))
def test_every_inequality_for_nonlinear_models(seed, exponent):
    rng, size = np.random.default_rng(seed), 10**exponent
    found = sampled_bounds(
        lambda u: 0.1 * np.sin(u) + size * u**2,
        lambda u: 0.1 * np.sin(u),
        rng.uniform(-1, 1, (200, 2)),
        0.1 * rng.normal(size=2),
        [[1, 0.3], [0.3, 2]],
        rng,
        Gaussian(size * rng.normal(size=2), size * rng.normal(size=(2, 1))),
        error_samples=100,
    )
    check(found)
    assert all(bound.bound < 1 for name, bound in found.items() if not name.startswith("Lemma"))


def test_samples_and_closed_forms_agree():
    rng = np.random.default_rng(2)
    problem = weak_problem(rng, error=0.3, signal=0.7)
    sampled = sampled_bounds(
        lambda u: problem.forward @ u + problem.true_error,
        lambda u: problem.forward @ u,
        problem.prior.sample(rng, 1500),
        problem.data,
        problem.noise,
        rng,
        problem.error,
        error_samples=600,
    )
    for name, bound in bounds(problem, rng, 20_000).items():
        if name in NAMES - {"Proposition 2.13"}:
            assert sampled[name].quantity == pytest.approx(bound.quantity, rel=0.2), name
            assert sampled[name].log_bound == pytest.approx(bound.log_bound, abs=0.2), name


def test_the_quantities_are_the_posteriors_divergences():
    rng = np.random.default_rng(3)
    problem = weak_problem(rng, 15, 3, error=2, signal=5)
    found = bounds(problem, rng)
    lifted = Gaussian.independent(best(problem), Gaussian.standard(2))
    for name, p, q in [
        ("2.3", best(problem), approximate(problem)),
        ("2.5", best(problem), enhanced(problem)),
        ("2.7", approximate(problem), enhanced(problem)),
        ("2.10", lifted, joint(problem)),
    ]:
        larger = max(kullback_leibler(p, q), kullback_leibler(q, p))
        assert found[f"Proposition {name}"].quantity == pytest.approx(larger)


def test_a_scalar_problem_by_hand():
    problem = Problem([[1.0]], [1.0], Gaussian.standard(1), 1.0, Gaussian([0.2], [[2.0]]), [0.5])
    found = bounds(problem, np.random.default_rng(4), 20_000)
    known, ignored, widened, excess = (0.25 + 1) / 2, 1.0, 1.64 / 10, 1.64 * 0.8
    roots = np.sqrt(known) + np.sqrt(ignored)
    assert found["Lemma 2.2"].bound == pytest.approx(0.5 * roots / np.sqrt(2))
    assert found["Proposition 2.3"].bound == pytest.approx(
        np.sqrt(2) * np.exp(2 * known + 2 * ignored) * roots * 0.5
    )
    constant = np.exp(2 * known + 2 * widened) * np.sqrt(2) * (np.sqrt(known) + np.sqrt(5 * widened))
    assert found["Proposition 2.5"].bound == pytest.approx(constant * (0.3 + excess))
    integral = quad(lambda u: abs((0.5 - u) ** 2 - (1 - u) ** 2) * np.exp(-u * u / 2), -9, 9)[0]
    assert abs(found["Lemma 2.2"].quantity - integral / np.sqrt(8 * np.pi)) < 3 * found["Lemma 2.2"].error


def test_the_printed_a5_fails_and_its_correction_is_sharp():
    problem = Problem([[0.0]], [1.0], Gaussian.standard(1), 1.0, Gaussian([0.0], [[np.sqrt(99)]]), [0.0])
    excess = bounds(problem, np.random.default_rng(5))["Lemma 2.4, excess"]
    printed = (1 + np.sqrt(100)) / 100
    assert excess.quantity == pytest.approx(0.99)
    assert excess.quantity > printed
    assert excess.bound == pytest.approx(0.99)


def test_without_a_true_error_or_any_error():
    rng = np.random.default_rng(6)
    problem = replace(weak_problem(rng), true_error=None)
    assert NAMES & set(bounds(problem, rng)) == {
        *("Lemma 2.6", "Lemma 2.11", "Lemma B.1", "Proposition 2.7", "Proposition 2.12", "Proposition B.2")
    }
    exact = bounds(replace(problem, error=None, true_error=np.zeros(3)), rng)
    assert all(
        exact[name].bound == 0 and exact[name].quantity < 1e-25 for name in NAMES - {"Proposition 2.13"}
    )


def test_few_effective_draws_are_reported(caplog):
    rng = np.random.default_rng(7)
    sampled_bounds(None, np.sin, rng.normal(size=50), 0.3, 1e-3, rng)
    assert "divergences are rough" in caplog.text
    with pytest.raises(ValueError, match="2 finite readings"):
        sampled_bounds(None, np.sin, rng.normal(size=50), [0.3, 0.1], 1.0, rng)


def test_the_verdict_follows_the_kernel_of_the_operator():
    rng = np.random.default_rng(8)
    forward, shapes = rng.normal(size=(9, 2)), rng.normal(size=(9, 2))
    error, truth = Gaussian([1, 1], np.eye(2)).predict(shapes), shapes @ [2, -1]
    seen = Problem(forward, truth, Gaussian.standard(2), 0.1, error, truth)
    judged = verdict(seen)
    assert judged.observed_error == pytest.approx(np.linalg.norm(truth) / 0.1)
    assert kullback_leibler(best(seen), approximate(seen)) <= judged.observed_error**2 / 2
    assert not any([*judged.positive.values(), *judged.negative.values()])
    expected = np.sqrt(error.mean @ error.mean + np.trace(error.covariance)) / 0.1
    assert verdict(replace(seen, true_error=None)).observed_error == pytest.approx(expected)

    blind = np.linalg.svd(shapes)[0][:, 2:].T
    judged = verdict(
        Problem(blind @ forward, blind @ truth, seen.prior, 0.1, error.predict(blind), blind @ truth)
    )
    assert all([*judged.positive.values(), *judged.negative.values(), judged.informative])
    assert "holds for the approximate" in judged.sentences[1]

    judged = verdict(replace(seen, error=Gaussian(truth, np.zeros((9, 0)))))
    assert judged.positive["enhanced"] and not judged.positive["approximate"] and not judged.negative["joint"]
    assert "hardly see the unknowns" in verdict(replace(seen, forward=0 * forward)).sentences[-1]
