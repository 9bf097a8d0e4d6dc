from dataclasses import astuple

import numpy as np
import pytest

from adr_inverse.bayes import Gaussian, Problem, approximate, approximation_error, marginal, matern
from adr_inverse.parallel import Team

PRIOR = matern(np.linspace(0, 1, 8), 2, 1, 0.5)
FORWARD, SLOPE, SHAPES = np.random.default_rng(0).normal(size=(3, 40, 8))
NUISANCE = Gaussian(np.ones(8), np.eye(8)[:, :3])


def coarse(theta):
    return FORWARD @ theta


def fine(theta, hidden):
    return (FORWARD + 0.2 * SLOPE) @ theta + SHAPES @ hidden


def test_a_linear_error_is_found_exactly():
    found = approximation_error(
        lambda u: coarse(u) + SLOPE @ u + 3, coarse, PRIOR, np.random.default_rng(1), 16
    )
    assert found.slope == pytest.approx(SLOPE)
    assert found.mean == pytest.approx(SLOPE @ PRIOR.mean + 3)
    assert found.sd.max() < 1e-10


def test_equal_models_change_nothing():
    problem = Problem(FORWARD, np.ones(40), PRIOR, 0.1, NUISANCE.predict(SHAPES))
    found = approximation_error(fine, fine, PRIOR, np.random.default_rng(2), 10, nuisance=NUISANCE)
    assert marginal(found.apply(problem)).mean == pytest.approx(marginal(problem).mean)


@pytest.mark.parametrize("noise", [0.1, 0.01 * (np.eye(40) + 0.5)])
def test_many_samples_give_the_exact_posterior(noise):
    rng = np.random.default_rng(3)
    data = fine(PRIOR.sample(rng, 1)[0], NUISANCE.sample(rng, 1)[0])
    found = approximation_error(fine, coarse, PRIOR, rng, 4000, nuisance=NUISANCE)
    posterior = marginal(found.apply(Problem(FORWARD, data, PRIOR, noise)))
    exact = marginal(Problem(FORWARD + 0.2 * SLOPE, data, PRIOR, noise, NUISANCE.predict(SHAPES)))
    assert found.sd == pytest.approx(NUISANCE.predict(SHAPES).sd, rel=0.05)
    assert (posterior.mean - exact.mean) / exact.sd == pytest.approx(0, abs=0.05)
    assert posterior.sd == pytest.approx(exact.sd, rel=0.01)


@pytest.mark.parametrize("samples", [6, 12, 30, 100])
def test_bands_stay_honest_with_few_samples(samples):
    rng = np.random.default_rng(samples)
    shapes = rng.normal(size=(40, 30)) * 0.85 ** np.arange(30)
    nuisance, covered, naive = Gaussian.standard(30), [], []

    def accurate(theta, hidden):
        return coarse(theta) + 0.2 * SLOPE @ np.sin(theta) + 0.3 * shapes @ hidden

    for _ in range(60):
        found = approximation_error(accurate, coarse, PRIOR, rng, samples, nuisance=nuisance)
        for truth in PRIOR.sample(rng, 4):
            data = accurate(truth, rng.normal(size=30)) + 0.01 * rng.normal(size=40)
            problem = Problem(FORWARD, data, PRIOR, 0.01)
            for posterior, hits in [(marginal(found.apply(problem)), covered), (approximate(problem), naive)]:
                hits.append(np.abs(posterior.mean - truth) < 1.96 * posterior.sd)
    assert 0.91 < np.mean(covered) < 0.99
    assert np.mean(naive) < 0.2


@pytest.mark.mpi
def test_the_result_does_not_depend_on_who_runs_the_samples():
    def backwards(work, tasks):
        return [work(task) for task in reversed(tasks)][::-1]

    shared = approximation_error(
        fine, coarse, PRIOR, np.random.default_rng(Team().rank), 21, nuisance=NUISANCE
    )
    alone = approximation_error(
        fine, coarse, PRIOR, np.random.default_rng(0), 21, backwards, nuisance=NUISANCE
    )
    assert all(map(np.array_equal, astuple(shared), astuple(alone)))


def test_bad_input_is_named():
    rng = np.random.default_rng(4)
    for model, options, message in [
        (coarse, {"samples": 3}, "at least 6"),
        (np.sin, {}, "one size"),
        (lambda u: np.full(40, np.nan), {}, "not finite"),
        (coarse, {"nuisance": NUISANCE}, "second argument"),
    ]:
        with pytest.raises(ValueError, match=message):
            approximation_error(model, coarse, PRIOR, rng, **options)
    with pytest.raises(ValueError, match="fits a forward map"):
        approximation_error(coarse, coarse, PRIOR, rng).apply(Problem(FORWARD[:2], [0, 0], PRIOR, 1.0))
