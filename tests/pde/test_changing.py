"""Long runs in a flow that changes."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pde.cases import WIND, box_case, check, check_close, model_of, readings, uniform
from pde.test_maps import check_adjoint_identity

from adr_inverse import export, run
from adr_inverse.assembly.in_flight import InFlight
from adr_inverse.parallel import Team


def gusty(end, steps, changes=None):
    """A reach that is flushed in about one unit of time."""
    times = np.linspace(0, end, 2 * steps + 1)
    changes = {
        "flow": {"kind": "log", "path": {"time": times, "vx": 1 + 0.3 * np.sin(3 * times)}},
        "transport.diffusivity": 0.02,
        "time": {"end": end, "steps": steps},
        "sources.a": {"centre": [0.2], "width": 0.05},
        "initial": None,
    } | (changes or {})
    return box_case([1], 0.04, [0.5, 0.9], times[1:], changes)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(1, 12), st.integers(1, 4))
def test_responses_in_flight_match_a_dense_recursion(seed, driven, inputs):
    rng, count, size = np.random.default_rng(seed), 30, 25
    growth = np.linalg.qr(rng.normal(size=(size, size)))[0] * rng.uniform(0.1, 0.9, size)
    loads, scales = rng.normal(size=(inputs, size)), 10 ** rng.uniform(-2, 2, (count, 1))
    flight, (dense, peaks) = (
        InFlight(Team().alone(), np.zeros((count, 0)), loads[:0], 1e-9),
        np.zeros((2, count, size)),
    )
    for step in range(40):
        rows = np.arange(step, min(step + driven, count))
        amounts = scales[rows] * rng.normal(size=(len(rows), inputs))
        taken = flight.drive(rows, amounts)
        flight.basis, dense, found = (
            flight.basis @ growth + taken @ loads,
            dense @ growth,
            np.zeros_like(dense),
        )
        dense[rows] += amounts @ loads
        found[flight.rows], peaks = flight.coefficients @ flight.basis, np.maximum(peaks, np.abs(dense))
        assert (np.abs(found - dense).max(1) <= 1e-7 * peaks.max(1)).all()


def test_the_work_of_a_step_does_not_grow_with_the_run(monkeypatch):
    drive, sizes = InFlight.drive, []

    def watched(self, *given):
        sizes[-1].append(len(self.rows))
        return drive(self, *given)

    monkeypatch.setattr(InFlight, "drive", watched)
    for end in (15, 60):
        sizes.append([])
        export(gusty(end, 2 * end))
    assert max(sizes[1]) <= max(sizes[0]) + 1 and sum(sizes[1]) < 4.2 * sum(sizes[0])


@pytest.mark.mpi
def test_the_adjoint_identity_once_the_initial_state_is_flushed():
    case = gusty(15, 30, {"solver.tolerance": 1e-10, "sensors.window": 0.25})
    assert not model_of(case).problem.adjoint_pays
    check_adjoint_identity(case)


def test_the_default_steps_are_close_to_short_ones():
    def read(steps):
        truth = {"sources.a.truth": {"time": [0, 3, 6], "value": [0, 1, 0]}, "initial": {"known": 0}}
        return readings(gusty(6, 12, truth | {"time.steps": steps}))

    check_close(read(12), read(600), 2e-3)


def test_iterative_steps_in_three_dimensions_match_direct_ones():
    changes = {
        "flow": {"kind": "log", "path": WIND | {"vz": [0, 0.1, 0, 0]}},
        "time.steps": 4,
        "time.scheme": "crank-nicolson",
        "sources.a": {"centre": [0.3, 0.5, 0.5], "width": 0.1, "truth": 1},
    }
    case = box_case([1, 1, 1], 0.1, [[0.6, 0.6, 0.5]], [0.5, 1], changes)
    assert not model_of(case).problem.transport.settings.direct
    check(np.abs(readings(case) / readings(case.replace({"solver.linear": "direct"})) - 1).max(), 1e-7)


def test_readings_between_nodes_follow_a_quick_response():
    changes = {"sources.a": {"boundary": "left"}, "transport.diffusivity": 1, "time.steps": 50}
    case = box_case([10], 0.1, [0.1, 0.3], np.linspace(0, 1, 401), changes)
    logged = {"kind": "log", "path": {"time": [0, 1], "vx": [1, 1]}}
    check_close(*(export(case.replace({"flow": own})).source_map for own in (logged, uniform(1))), 3e-3)


def test_an_initial_state_that_has_gone_unseen_keeps_its_prior():
    prior = {"mean": 1, "sd": 0.5, "length": 0.3}
    changes = {"initial": {"infer": True, "prior": prior, "truth": 1}, "sources": None}
    initial = run(gusty(30, 30, changes | {"sensors.times": [28, 30], "readings.noise_sd": 0.01})).initial
    np.testing.assert_allclose(initial[["mean", "sd"]], [[1, 0.5]] * len(initial), rtol=1e-6)
