"""A quick simulation-based calibration, and a few of the flawed records."""

import approximations
import calibration
import flaws
import pandas as pd
import pytest


def test_truths_from_the_model_have_uniform_ranks():
    found = calibration.summary(
        pd.DataFrame(calibration.ranks(seed, chains=1, draws=70) for seed in range(40))
    )
    assert found["p"].min() > 0.01 / len(found)
    assert 0.38 < found["in 50%"].mean() < 0.62


@pytest.mark.parametrize(
    ("flaw", "error", "width"),
    [("spikes", 0.01, 0.08), ("wrong v and D", 0.02, 0.1), ("storage", 0.03, 0.15), ("laboratory", 0.1, 0.4)],
)
def test_a_flawed_record_is_covered_sharply(flaw, error, width):
    row = flaws.one_run("reach", flaw, 1000, {"inference.samples": 100})
    assert row["covered"] and row["band"] >= 0.8 and row["error"] < error and row["width"] < width


def test_a_flushed_state_follows_the_speed():
    ((_, error, covered),) = approximations.flushed_at_another_speed(1000)
    assert covered and error < 0.02
