"""The sampler's parts, each against a dense or closed-form reference."""

from dataclasses import replace

import approximations
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import adr_inverse as adr
from adr_inverse.inference import covariance, events
from adr_inverse.inference.kernels import Kernels
from adr_inverse.inference.reshaping import resample
from adr_inverse.inference.walls import glide, nearest_inside


@settings(max_examples=25)
@given(st.integers(0, 1000), st.integers(1, 30))
def test_the_covariance_matches_its_dense_form(seed, count):
    rng = np.random.default_rng(seed)
    sensor, time = np.sort(rng.integers(3, size=count)), np.cumsum(rng.choice([0, 0.3, 1], count))
    lengths, weights, white = np.array([5, 1e300, 1e300, 2, 2 / 3]), rng.random((count, 5)), rng.random(count)
    weights[:, 4], white = weights[:, 3], white + 0.01
    terms = [
        share
        * np.outer(own, own)
        * np.exp(-np.abs(time[:, None] - time) / length)
        * (sensor[:, None] == sensor)
        for share, own, length in zip([1, 1, 1, 1.5, -0.5], weights.T, lengths, strict=True)
    ]
    dense, ours, values = (
        sum(terms) + np.diag(white),
        covariance.Covariance(covariance.Processes.of_each_sensor(sensor, time), lengths, weights, white),
        rng.normal(size=count),
    )
    assert ours.log_density(values) == pytest.approx(stats.multivariate_normal(cov=dense).logpdf(values))
    np.testing.assert_allclose(dense @ ours.solve(values), values, atol=1e-9)
    np.testing.assert_allclose(
        ours.process_times(covariance.MISFIT, np.eye(count)), sum(terms[3:]), atol=1e-12
    )
    np.testing.assert_allclose(ours.process_times(covariance.DRIFT, np.eye(count)), terms[0], atol=1e-12)
    if count < 4:
        draws = np.array([sum(ours.sample(rng)) for _ in range(3000)])
        np.testing.assert_allclose(draws.T @ draws / len(draws), dense, atol=0.12 * dense.max())


def test_gliding_gives_the_truncated_normal():
    rng = np.random.default_rng(0)
    normals, gaps = rng.normal(size=(5, 3)), rng.normal(0.3, 0.5, 5)
    free = rng.normal(size=(1_000_000, 3))
    kept, draws = free[(gaps + free @ normals.T >= 0).all(1)], [nearest_inside(gaps, normals)]
    for _ in range(4000):
        draws.append(glide(draws[-1], rng.normal(size=3), np.pi / 2, gaps, normals)[0])
    assert (gaps + np.array(draws) @ normals.T).min() >= 0
    np.testing.assert_allclose([np.mean(draws, 0), np.std(draws, 0)], [kept.mean(0), kept.std(0)], atol=0.04)


@pytest.mark.parametrize("constant", [False, True])
def test_the_chain_on_events_matches_importance_sampling_from_their_prior(constant):
    rng, nodes = np.random.default_rng(1), np.linspace(0, 1, 11)
    source = events.Source(nodes, np.ones(11), 1.0, 1.0, constant, 0.1)
    forward = np.exp(-(((np.array([[0.2], [0.5], [0.8]]) - nodes) / 0.15) ** 2)) / 4
    precision, pull = forward.T @ forward, forward.T @ [0.5, 2.0, 0.0]

    def history(table):
        """None if an event is negative."""
        total = np.zeros(11)
        for row in table:
            first, basis, walls = events.event_basis(row[: events.SCORES], source)
            weights = row[events.SCORES :][: basis.shape[1]]
            if (walls @ weights < 0).any():
                return None
            total[first : first + len(basis)] += basis @ weights
        return total

    chances = np.exp([events.log_count(count, source) for count in range(30)])
    tables = [
        [np.r_[events.draw_scores(rng), 1, rng.normal(size=events.MODES)] for _ in range(count)]
        for count in rng.choice(30, 30_000, p=chances / chances.sum())
    ]
    prior = np.array([[len(table), *own] for table in tables if (own := history(table)) is not None])
    weights = np.exp(
        prior[:, 1:] @ pull - np.einsum("ij,jk,ik->i", prior[:, 1:], precision, prior[:, 1:]) / 2
    )
    table, drawn = np.zeros((0, events.SCORES + 1 + events.MODES)), []
    for _ in range(4000):
        table = resample(table, source, precision, pull, 8, rng)
        drawn.append([len(table), *history(table)])

    def features(rows):
        return np.column_stack([rows[:, 0] == 0, rows[:, 0] == 1, np.tanh(rows[:, [3, 6, 9]])])

    np.testing.assert_allclose(
        features(np.array(drawn)).mean(0), weights @ features(prior) / weights.sum(), atol=0.03
    )


@pytest.mark.parametrize("site", ["reach", "plume"])
def test_the_transport_errors_have_their_physical_form(site):
    """Against closed-form solutions with another speed and dispersion, and with a storage zone."""
    assert max(approximations.form_errors(site).values()) < 0.02


def test_only_a_steady_flow_has_kernels():
    times = np.arange(12.0)
    steady = adr.Maps(np.tril(np.exp(times - times[:, None])), "a", times, times)
    assert Kernels.of(steady, 12) is not None
    assert Kernels.of(replace(steady, source_map=steady.source_map * (1 + times[:, None])), 12) is None
