from dataclasses import replace

import numpy as np
import pytest

from adr_inverse.bayes import Gaussian, Problem, assimilate, enhanced, joint, matern

TIMES = np.arange(30)
CORRELATED = 0.1 * 0.6 ** np.abs(TIMES[:, None] - TIMES)


def make(noise):
    rng = np.random.default_rng(0)
    prior, forward = matern(np.arange(6), 1, 2, 3), rng.normal(size=(30, 6))
    error = Gaussian(rng.normal(size=30), rng.normal(size=(30, 3)))
    problem = Problem(
        forward, forward @ prior.sample(rng, 1)[0] + error.sample(rng, 1)[0], prior, noise, error
    )
    return replace(problem, data=problem.data + problem.whitener.sample(rng))


def subset(problem, rows):
    noise = problem.noise[np.ix_(rows, rows)] if problem.noise.ndim == 2 else problem.noise[rows]
    return Problem(
        problem.forward[rows], problem.data[rows], problem.prior, noise, problem.error.marginal(rows)
    )


def assert_same(found, expected, tolerance=1e-10):
    sd = expected.sd
    assert (found.mean - expected.mean) / sd == pytest.approx(0, abs=tolerance)
    assert (found.covariance - expected.covariance) / np.outer(sd, sd) == pytest.approx(0, abs=tolerance)
    assert found.log_evidence == pytest.approx(expected.log_evidence, abs=tolerance)


@pytest.mark.parametrize("batches", [1, 3, 30])
@pytest.mark.parametrize(
    ("noise", "tolerance"), [(np.linspace(0.1, 1, 30), 1e-10), (CORRELATED, 1e-10), (np.full(30, 1e-9), 1e-4)]
)
def test_every_step_equals_the_batch_posterior_so_far(noise, tolerance, batches):
    problem = make(noise)
    states = list(assimilate(problem, batches))
    assert len(states) == batches
    for step, state in enumerate(states, 1):
        assert_same(state, joint(subset(problem, TIMES[: step * 30 // batches])), tolerance)


def test_order_does_not_matter_for_independent_noise():
    problem = make(np.linspace(0.1, 1, 30))
    *_, last = assimilate(problem, [TIMES[2::3], [], TIMES % 3 == 0, TIMES[1::3][::-1]])
    assert_same(last, joint(problem))


def test_chaining_enhanced_posteriors_forgets_the_shared_error():
    problem = make(np.full(30, 0.3))
    chained = problem.prior
    for rows in np.split(TIMES, 10):
        chained = enhanced(replace(subset(problem, rows), prior=chained))
    *_, last = assimilate(problem, 10)
    assert_same(last.unknowns, enhanced(problem))
    assert np.abs((chained.mean - last.unknowns.mean) / last.unknowns.sd).max() > 1


@pytest.mark.parametrize(
    ("batches", "message"),
    [(0, "at least one"), ([[0, 1], [1]], "one batch only"), ([[1], [0]], "in their order")],
)
def test_bad_batches_are_refused(batches, message):
    with pytest.raises(ValueError, match=message):
        assimilate(make(CORRELATED), batches)
