"""Bad cases are refused by name before any solve, and a case can be built in Python."""

import contextlib
import datetime
import tomllib

import numpy as np
import pandas as pd
import pytest
from helpers import command, study_case
from hypothesis import given, settings
from hypothesis import strategies as st

from adr_inverse import Case, InputError, Maps, check, export, new, run, simulate
from adr_inverse.workflow.new import EXAMPLES


def sensor(x, y):
    return {"sensors.path": {"sensor": ["far"], "x": [x], "y": [y]}}


@pytest.mark.mpi
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"transport.difusivity": 1}, "unknown key 'transport.difusivity'. Did you mean 'diffusivity'"),
        ({"sorces.a.width": 1}, "unknown key 'sorces'. Did you mean 'sources'"),
        ({"sources.amplitude.prior.lenght": 1}, "Did you mean 'length'"),
        (sensor(1.001, 0.5), "row 1: sensor 'far' lies outside the domain"),
        (sensor(0.250001, 0.3), "row 1: sensor 'far' .*inside an obstacle"),
        ({"sources.amplitude.centre": [2, 0.5]}, "sources.amplitude.centre: .*outside the domain"),
        ({"sources.amplitude.centre": [0.600001, 0.7]}, "sources.amplitude.centre: .*inside an obstacle"),
        ({"sources.amplitude.centre": [0.5]}, "sources.amplitude.centre: has 1 components"),
        ({"boundaries.tpo.value": 0}, "no boundary 'tpo'. Did you mean 'top'"),
        ({"sensors.times": [0.5, 1.5]}, "sensors.times: 1.5 is outside the run"),
        ({"readings": {"noise_sd": -9.99}}, "readings.noise_sd: should be greater than 0"),
        ({"transport.decay": float("nan")}, "transport.decay: should be a finite number"),
        ({"time.end": float("inf")}, "time.end: expected a finite number"),
        ({"transport.diffusivity": True}, "transport.diffusivity: expected a number"),
        ({"domain.cell_size": 1e-6}, "too big for memory.*domain.cell_size"),
        ({"time.steps": 10**9}, "time.steps: should be less than or equal to 20000"),
        ({"sensors.times.step": 1e-12}, "sensors.times: .*fewer than"),
        ({"sensors.path": "absent.csv"}, "absent.csv: no such file. Check sensors.path"),
        ({"flow.velocity": [1, 0]}, "does not use velocity"),
        ({"solver.petsc.ksp_type": "cg"}, "'ksp_type' must begin with one of transport_"),
        ({"transport": None}, r"Add the table \[transport\]"),
    ],
)
def test_bad_cases(changes, message):
    with pytest.raises(InputError, match=message):
        check(study_case(changes))


@pytest.mark.parametrize("ranks", [1, 2])
def test_bad_input_gives_one_line_and_status_two(tmp_path, ranks):
    case = new(tmp_path)
    with (tmp_path / "logger.csv").open("a") as file:
        file.write("2024-05-17 08:61:00,1,2,3\n")
    done = command("run", case, "--out", tmp_path / "out", ranks=ranks)
    errors = [line for line in done.stderr.splitlines() if line.startswith("error")]
    assert (done.returncode, len(errors)) == (2, 1)
    assert "logger.csv, row 92" in errors[0]
    assert "Traceback" not in done.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"[time]\nend = 1,5", r"not valid TOML.*line 2"),
        (bytes(range(256)), "not text"),
        (b"#" * (2 << 20), "1 MB at most"),
        (b"a = " + b"[" * 5000, "not valid TOML"),
        (b"self = 1", "unknown key 'self'"),
        (b'[flow]\nkind = "function"\nfunction = "os.system"', "flow.function: should be callable"),
    ],
    ids=range(6),
)
def test_bad_case_files(tmp_path, content, message):
    (tmp_path / "case.toml").write_bytes(content)
    with pytest.raises(InputError, match=f"case.toml: .*{message}"):
        Case.load(tmp_path)


def test_case_file_as_typed_on_windows(tmp_path):
    text = (
        '\ufeff[Flow]\r\nKind = "Uniform"\r\nvelocity = 2\r\n[sources.A]\r\ncenter = [1]\r\ntruth = "3"\r\n'
    )
    (tmp_path / "case.toml").write_bytes(text.encode())
    clean = Case(flow={"kind": "uniform", "velocity": [2]}, sources={"A": {"centre": [1], "truth": 3}})
    assert Case.load(tmp_path).replace({"file": None}) == clean


def dotted(table, prefix=""):
    for key, value in table.items():
        yield prefix + key
        if isinstance(value, dict):
            yield from dotted(value, f"{prefix}{key}.")


SCALARS = st.sampled_from(
    [
        0,
        1,
        -1,
        0.5,
        1e300,
        1e-300,
        10**400,
        float("nan"),
        True,
        "",
        "left",
        "sample",
        "~a",
        "a\0",
        "wells.csv",
    ]
) | st.sampled_from(
    [datetime.date(2024, 1, 1), datetime.time(8), datetime.datetime(2024, 1, 1, tzinfo=datetime.UTC)]
)
VALUES = st.recursive(
    SCALARS,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["mean", "sd", "x", "time", "value", "sensor"]), inner, max_size=2)
    ),
    max_leaves=4,
)
KEYS = [
    *dotted(tomllib.loads((EXAMPLES / "aquifer" / "case.toml").read_text())),
    *(
        "domain.obstacles",
        "time.start",
        "initial.truth",
        "readings.background",
        "sensors.window",
        "maps.path",
    ),
    *("design.forbidden", "boundaries.left", "readings.date_format", "model_error.reference.domain"),
]


@settings(max_examples=300)
@given(st.sampled_from(KEYS), VALUES)
def test_any_value_is_accepted_or_refused(key, value):
    case = Case.load(EXAMPLES / "aquifer").replace({"domain.cell_size": 20})
    with contextlib.suppress(InputError):
        check(case.replace({key: value}))


def channel(**tables):
    return Case(
        **{
            "domain": {"box": np.array([[0], [10]]), "cell_size": 0.1},
            "flow": {"kind": "uniform", "velocity": np.array([1.0])},
            "transport": {"diffusivity": 0.2},
            "time": {"end": 10, "steps": np.int64(20)},
            "sources": {"leak": {"centre": [2], "width": 0.3, "truth": lambda t: np.sin(t / 3) ** 2}},
            "initial": {"known": 0},
            "sensors": {"path": np.array([4.0, 7.0]), "times": np.arange(1, 11)},
            "readings": {"noise_sd": 0.01},
        }
        | tables
    )


def test_arrays_frames_and_functions_agree():
    nodes, expected = np.linspace(0, 10, 21), simulate(channel()).readings["value"]
    history = np.sin(nodes / 3) ** 2
    for changes in (
        {"sources.leak.truth": history},
        {"sources.leak.truth": pd.Series(history, index=pd.Index(nodes, name="time")).to_frame("value")},
        {"sources.leak.truth": np.column_stack([nodes, history])},
        {"sensors.path": pd.DataFrame({"sensor": ["a", "b"], "x": [4, 7]})},
        {"sensors.times": range(1, 11)},
        {"flow": {"kind": "file", "path": {"x": [0, 10], "vx": [1, 1]}}},
        {"flow": {"kind": "function", "function": np.ones_like, "steady": True}},
        {"initial.known": lambda x: np.zeros(len(x))},
    ):
        np.testing.assert_allclose(
            simulate(channel().replace(changes)).readings["value"], expected, atol=1e-5
        )


@pytest.mark.mpi
@pytest.mark.parametrize("initial", [{"known": 0.2}, {"prior": {"mean": 0, "sd": 0.1, "length": 2}}])
def test_saved_maps_stand_in_for_the_pde(folder, initial):
    readings = simulate(channel()).readings.sample(15, random_state=0)
    case = channel(initial=initial, inference={"discrepancy": False})
    case = case.replace({"sources.leak.prior": {"mean": 0, "sd": 1, "length": 3}})
    maps, case = export(case, folder), case.replace({"readings.path": readings})
    expected, loaded = run(case).sources, Maps.load(folder / "maps.npz")
    np.testing.assert_array_equal(loaded.source_map, maps.source_map)
    saved = case.replace({"domain": None, "time": None, "maps.path": folder / "maps.npz"})
    for results in (run(case, maps=maps), run(saved)):
        np.testing.assert_allclose(results.sources[["mean", "sd"]], expected[["mean", "sd"]], atol=1e-5)


def test_a_matrix_of_ones_own():
    """Three direct readings of a history whose nodes are independent a priori: each is shrunk by a half."""
    case = Case(
        sources={"source": {"prior": {"mean": 0, "sd": 1, "length": 1e-3}}},
        initial={"known": 0},
        readings={"path": {"time": [2, 0, 1], "a": [1.0, -1.0, 0.4]}, "noise_sd": 1},
        inference={"discrepancy": False},
    )
    maps = Maps(np.eye(3), "a", [0, 1, 2], [0, 1, 2])
    np.testing.assert_allclose(run(case, maps=maps).sources["mean"], [-0.5, 0.2, 0.5], atol=1e-6)
    with pytest.raises(InputError, match=r"sources\.source\.known: the maps leave"):
        run(case.replace({"sources.source.known": 1}), maps=maps)
    with pytest.raises(InputError, match="row 1: the maps have no row for 'a'"):
        run(case.replace({"readings.path": {"time": [0.5], "a": [1]}}), maps=maps)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format_version": 3}, "later release"),
        ({"format_version": "one"}, "malformed"),
        ({"source_map": np.full((2, 2), np.nan)}, "finite numbers"),
        ({"source_map": np.ones((2, 3))}, "one column per source and node"),
        ({"time": np.arange(3)}, "one entry for each"),
        ({"sensor": np.array([print, print])}, "not readable"),  # unpickling could run code
    ],
)
def test_bad_saved_maps(tmp_path, changes, message):
    arrays = {"source_map": np.eye(2), "sensor": ["a", "a"], "time": [0, 1], "nodes": [0, 1]}
    np.savez(tmp_path / "maps.npz", **arrays | changes)
    with pytest.raises(InputError, match=f"maps.npz: .*{message}"):
        Maps.load(tmp_path / "maps.npz")
