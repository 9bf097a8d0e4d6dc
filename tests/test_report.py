import base64
import datetime
import json
import re
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import meshio
import numpy as np
import pandas as pd
import pytest

from adr_inverse.case.clock import Clock
from adr_inverse.case.inputs import Sites
from adr_inverse.meshing.box import mesh_box
from adr_inverse.report.files import write_layout, write_results, write_simulation, write_study
from adr_inverse.report.pages import number, share
from adr_inverse.report.raster import Raster, spread
from adr_inverse.results import Fields, Layout, Results, Scene, Simulation, Study

METHODS = ("marginal", "approximate", "best", "enhanced", "joint")
AWKWARD = ["=1+1", "<script>alert(1)</script>", r"$\frac$", "-井戸", "_a/b & c", "@home"]


def make_scene(dimension=2, names=tuple("ABCDEFGH"), source="stack", cell_size=0.1, origin=0.0):
    """A unit box with a block cut out, a turning flow, and a line as the last sensor."""
    mesh = mesh_box(origin + np.array([[0.0] * dimension, [1.0] * dimension]), np.empty(0), cell_size)
    if dimension > 1:
        mesh = replace(mesh, cells=mesh.cells[~(np.abs(mesh.centroids - 0.3) < 0.1).all(1)])
    velocity = np.roll(mesh.points - 0.5, 1, axis=1) * [1, -1, 0.3][:dimension]
    start = origin + np.random.default_rng(0).uniform(0.1, 0.8, (len(names), dimension))
    end = start.copy()
    end[-1] += 0.15
    sensors = Sites.points(names, start, end)
    return Scene(mesh, velocity, sensors, {source: np.full((1, dimension), origin + 0.5)})


def make_results(
    scene=None, names=tuple("ABCDEFGH"), source="stack", methods=METHODS[:1], count=81, epoch=None
):
    rng = np.random.default_rng(1)
    clock = Clock(np.linspace(0, 7200 if epoch else 1, 101), epoch)
    phase = clock.nodes / clock.nodes[-1]
    truth, sd = 60 + 40 * np.sin(7 * phase), 4 + 30 * phase**6

    def interval(mean, sd):
        return {"mean": mean, "sd": sd, "lower": mean - 2 * sd, "upper": mean + 2 * sd}

    histories = [
        {"method": method, "source": source, "time": clock.nodes}
        | interval(truth + 5 * np.cos((9 + index) * phase), sd)
        | {"truth": truth}
        for index, method in enumerate(methods)
    ]
    totals = [
        {"method": method, "source": source}
        | interval(61 + index + 1 / 3, 2.0)
        | {"truth": np.nan, "limit": 65.0, "exceedance": 0.034, "probability": 1.0}
        | {"period": (0.0, clock.nodes[-1]), "budget": {"noise": 0.25, "accuracy": 0.75}}
        for index, method in enumerate(methods)
    ]
    times = np.tile(np.linspace(0.1, 0.9, count), len(names))
    fitted, noise = 55 + 5 * np.sin(5 * times), rng.standard_normal(len(times))
    noise[0] = 9
    samples = truth + sd * rng.standard_normal((2, 50, 101))
    fit = {"sensor": np.repeat(names, count), "time": times * clock.nodes[-1], "value": fitted + noise}
    return Results(
        title=f"Release from {source}",
        clock=clock,
        sources=pd.concat(map(pd.DataFrame, histories), ignore_index=True),
        totals=pd.DataFrame(totals),
        rates=pd.DataFrame([{"source": source, **interval(60.0, 3.0)}]),
        timing=pd.DataFrame([{"source": source, "event": "start", **interval(0.2, 0.05)}]),
        outliers=pd.DataFrame([{"row": 2, "sensor": names[0], "time": 0.1, "probability": 1.0}]),
        methods=pd.DataFrame(
            {"method": methods, "log_evidence": -1234.56, "error": np.nan, "coverage": 0.95}
        ),
        parameters=pd.DataFrame(
            [{"key": "flow.velocity[0]", **interval(1.0, 0.1), "r_hat": np.nan, "ess": 512.3}]
        ),
        estimates=pd.DataFrame([{"key": "readings.noise_sd", **interval(1.1, 0.03)}]),
        fit=pd.DataFrame(fit | {"fitted": fitted, "sd": 1.0, "residual": noise}),
        sensors=pd.DataFrame(
            {"sensor": names, "readings": count, "rms": 1.0, "correlation": 0.1, "left_out": 1.2}
        ),
        unconstrained={source: [(0.9 * clock.nodes[-1], clock.nodes[-1])]},
        warnings=["The chains have not converged. Run longer.", f"Sensor {names[1]} fits badly."],
        notes=["Two empty readings were dropped."],
        samples={source: samples},
        total_samples={source: np.trapezoid(samples, clock.nodes)},
        parameter_samples={"flow.velocity[0]": rng.normal(1, 0.1, (4, 30))},
        provenance={"seed": np.int64(3), "versions": {"numpy": "2.0"}, "input_hashes": {"case.toml": "ab12"}},
        diagnostics={"rms": np.float32(1.5), "ratio": np.inf},
        scene=scene,
    )


def make_fields(scene, times=(0.0, 0.2, 0.3, 0.7, 1.0)):
    values = 50 + np.outer(1.1 - np.array(times), np.sin(6 * scene.mesh.points).sum(1))
    return Fields(np.array(times), {"concentration": values}, {"velocity": scene.velocity})


def with_everything(results):
    scene = results.scene
    mesh, axes = scene.mesh, list("xyz"[: scene.mesh.dimension])
    # Three more unknowns than vertices, as with quadratic elements.
    points = np.concatenate([mesh.points, mesh.centroids[:3]])
    initial = pd.DataFrame(points + mesh.origin, columns=axes)
    initial = initial.assign(mean=points.sum(1), sd=1 + points[:, 0], prior_sd=3.0)
    centres = np.stack(np.meshgrid(*[np.arange(0.025, 1, 0.05)] * len(axes)), -1).reshape(-1, len(axes))
    weights = np.exp(-200 * ((centres - 0.6) ** 2).sum(1))
    location = pd.DataFrame(centres + mesh.origin, columns=axes).assign(**{f"d{axis}": 0.05 for axis in axes})
    location.insert(0, "source", next(iter(scene.sources)))
    directions = np.arange(20)
    return replace(
        results,
        fields=make_fields(scene),
        initial=initial,
        initial_samples=np.array([points[:, 0], -points[:, 0]]),
        spectrum=1e4 * 0.7 ** np.arange(50),
        location=location.assign(probability=weights / weights.sum(), in_region=weights > 0.05),
        predictions=results.sources.iloc[:101, 2:7].assign(sensor="well"),
        trade_off=pd.DataFrame({"directions": directions, "bias": 50 * 0.5**directions}).assign(
            sd=2 + directions / 5, information_lost=directions / 30, chosen=directions == 7
        ),
    )


def make_layout(dimension=2):
    points = np.random.default_rng(2).uniform(size=(200, dimension))
    candidates = pd.DataFrame(points, columns=list("xyz"[:dimension])).assign(cost=1.0)
    candidates.insert(0, "sensor", [f"+{index}" for index in range(200)])
    scene, values = make_scene(dimension, ("A", "B")), np.array([90, 30, 18, 14, 12.5])
    return Layout("Sites", "the mean posterior variance", candidates[:4], values, candidates, scene, [], [])


def make_study():
    scene = make_scene()
    run = make_results(scene, names=("A", "B"), methods=METHODS)
    return Study(
        dict.fromkeys(["basic-0.1", "basic-0.02", "pde-0.1", "pde-0.02"], run),
        [make_fields(scene)] * 2,
        (65.0, 80.0),
        pd.DataFrame({"quantity": ["median"], "ours": [55.0], "paper": [56.63]}),
        pd.DataFrame({"operator": ["basic"], "noise": 0.1, "method": "best", "error": 0.2, "coverage": 1.0}),
        pd.DataFrame({"operator": ["point"], "error": 0.2, "coverage": 0.9, "band_width": 30.0}),
        run.sources[:404].rename(columns={"method": "operator"}),
    )


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data

    def labels(self):
        """The text of every embedded figure, each of which must be well-formed."""
        figures = [
            ElementTree.fromstring(base64.b64decode(address.split(",")[1])) for address in self.addresses
        ]
        return {node.text for figure in figures for node in figure.findall(".//{*}text")}


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    epoch = datetime.datetime(2024, 5, 17, 8, tzinfo=datetime.timezone(datetime.timedelta(hours=2)))
    scene = make_scene(names=AWKWARD, source="+<b>")
    results = with_everything(make_results(scene, AWKWARD, "+<b>", METHODS[:2], epoch=epoch))
    folder = tmp_path_factory.mktemp("results")
    write_results(results, folder)
    return results, folder


def test_tables_keep_every_digit_and_hold_no_formula(written):
    results, folder = written
    sources = pd.read_csv(folder / "sources.csv", float_precision="round_trip")
    assert ",".join(sources) == "method,source,time,mean,sd,lower,upper,truth,datetime"
    assert (sources["mean"] == results.sources["mean"]).all()
    assert sources["datetime"][50] == "2024-05-17 09:00:00+02:00"
    assert set(sources["source"]) == {"'+<b>"}
    names = pd.read_csv(folder / "fit.csv")["sensor"].unique()
    assert list(names) == ["'=1+1", AWKWARD[1], AWKWARD[2], "'-井戸", AWKWARD[4], "'@home"]
    assert list(pd.read_csv(folder / "initial.csv")) == ["x", "y", "mean", "sd"]
    assert len(pd.read_csv(folder / "location.csv")) == 400
    assert len(pd.read_csv(folder / "predictions.csv")) == 101


def test_summary_is_strict_json_for_the_first_method(written):
    summary = json.loads((written[1] / "summary.json").read_text(), parse_constant=pytest.fail)
    mean = 61 + 1 / 3
    total = {
        "mean": mean,
        "sd": 2,
        "lower": mean - 4,
        "upper": mean + 4,
        "limit": 65,
        "exceedance": 0.034,
        "probability": 1.0,
    }
    total |= {"period": [0, 7200], "budget": {"noise": 0.25, "accuracy": 0.75}}
    assert summary["totals"] == {"+<b>": total}
    assert (summary["format_version"], summary["method"], summary["seed"]) == (2, "marginal", 3)
    assert summary["parameters"]["flow.velocity[0]"]["r_hat"] is None
    assert summary["diagnostics"] == {"rms": 1.5, "ratio": None}
    assert summary["log_evidence"] == {"marginal": -1234.56, "approximate": -1234.56}


def test_posterior_opens_in_xarray_and_arviz(written):
    import arviz
    import xarray

    results, folder = written
    with xarray.open_dataset(folder / "posterior.nc") as root:
        assert root.attrs["format_version"] == 2
        mean = root["mean"].sel({"method": "approximate", "source": "+<b>"})
        np.testing.assert_array_equal(mean, results.sources["mean"][101:])
        assert root["time"][-1] == np.datetime64("2024-05-17T08:00")
    tree = arviz.from_netcdf(folder / "posterior.nc")
    assert tree["posterior"]["history"].dims == ("chain", "draw", "source", "time")
    totals = np.trapezoid(results.samples["+<b>"], results.clock.nodes)
    np.testing.assert_allclose(tree["posterior"]["total"][..., 0], totals, rtol=1e-13)
    np.testing.assert_array_equal(tree["observed_data"]["value"], results.fit["value"])
    assert list(tree["observed_data"]["sensor"].values[::81]) == AWKWARD
    drawn = arviz.summary(tree, group="parameters", kind="stats", round_to="none")["mean"]
    assert drawn["flow.velocity[0]"] == pytest.approx(results.parameter_samples["flow.velocity[0]"].mean())


def test_page_is_self_contained_and_names_stay_text(written):
    page = Page(written[1] / "report.html")
    assert not page.tags & {"script", "link", "iframe"}
    assert all(address.startswith("data:image/svg+xml") for address in page.addresses)
    assert all(name in page.text for name in AWKWARD)
    assert {"=1+1", r"$\frac$", "-井戸", "_a/b & c", "09:00"} <= page.labels()


def test_page_gives_the_warning_and_then_the_answer(written):
    text = Page(written[1] / "report.html").text
    order = ["not converged", "Total 61.3", "57.3 to 65.3", "3.4%", "Physical parameters", "Where +<b> is"]
    order += ["The initial state", "Predicted", "The site", "Fit to", "methods compared", "Notes", "ab12"]
    places = [text.index(words) for words in order]
    assert places == sorted(places)
    assert re.search(r'class="warning grave".*not converged', (written[1] / "report.html").read_text("utf-8"))


def test_initial_state_is_written_at_the_vertices(written):
    grid = meshio.read(written[1] / "fields" / "initial.vtu")
    assert set(grid.point_data) == {"mean", "sd", "prior_sd", "sample_1", "sample_2"}
    np.testing.assert_allclose(grid.point_data["mean"], grid.points.sum(1))


@pytest.mark.parametrize("dimension", [1, 3])
def test_other_dimensions_in_map_coordinates(tmp_path, dimension):
    scene = make_scene(dimension, ("A", "B"), origin=5e6)
    write_results(with_everything(make_results(scene, ("A", "B"))), tmp_path)
    assert {"A", "stack", "95% region"} <= Page(tmp_path / "report.html").labels()


def test_no_sources_no_scene_and_one_reading_a_sensor(tmp_path):
    results = make_results(names=[f"well {index}" for index in range(300)], count=1)
    write_results(
        replace(results, sources=results.sources[:0], totals=results.totals[:0], samples={}), tmp_path
    )
    page = Page(tmp_path / "report.html")
    assert len(page.addresses) == 1
    assert "260 sensors that fit better" in page.text
    assert json.loads((tmp_path / "summary.json").read_text())["totals"] == {}
    assert not (tmp_path / "fields").exists()


def test_many_readings_make_a_small_page_of_the_worst_sensors(tmp_path):
    results = make_results(names=[f"s{index}" for index in range(50)], count=2000)
    write_results(replace(results, sensors=results.sensors.assign(rms=np.arange(50.0))), tmp_path)
    assert (tmp_path / "report.html").stat().st_size < 2e6
    labels = Page(tmp_path / "report.html").labels()
    assert {label for label in labels if re.fullmatch(r"s\d+", label)} == {
        f"s{index}" for index in range(38, 50)
    }


def test_simulation_fields_read_back(tmp_path):
    scene = make_scene()
    fields = make_fields(scene)
    fields.steady['footprint "a<b"'] = scene.mesh.points[:, 0]
    readings = make_results().fit[["sensor", "time", "value"]]
    write_simulation(Simulation(readings, scene, fields, [], stencil=readings), tmp_path)
    assert list(pd.read_csv(tmp_path / "readings.csv")) == list(pd.read_csv(tmp_path / "stencil.csv"))
    steps = ElementTree.parse(tmp_path / "fields" / "fields.pvd").findall(".//DataSet")
    assert [float(step.get("timestep")) for step in steps] == list(fields.times)
    data = meshio.read(tmp_path / "fields" / steps[2].get("file")).point_data
    assert set(data) == {"concentration", "velocity", 'footprint "a<b"'}
    np.testing.assert_array_equal(data["concentration"], fields.changing["concentration"][2])


@pytest.mark.parametrize("dimension", [1, 2, 3])
def test_layout(tmp_path, dimension):
    write_layout(make_layout(dimension), tmp_path)
    assert list(pd.read_csv(tmp_path / "sensors.csv")["sensor"]) == ["'+0", "'+1", "'+2", "'+3"]
    page = Page(tmp_path / "report.html")
    assert "from 90.0 to 12.5" in page.text
    assert {"candidate", "in place", "chosen", "4"} <= page.labels()


def test_study_index_links_to_what_was_written(tmp_path):
    write_study(make_study(), tmp_path)
    addresses = Page(tmp_path / "index.html").addresses
    assert len(addresses) == 4 + 2 * 7 + 3
    assert all((tmp_path / address).stat().st_size for address in addresses)


@pytest.mark.parametrize(("dimension", "cell_size"), [(2, 0.1), (2, 0.005), (3, 0.1)])
def test_raster_is_exact_for_a_linear_field_and_empty_in_an_obstacle(dimension, cell_size):
    mesh = make_scene(dimension, cell_size=cell_size).mesh
    image = Raster.of(mesh, level=0.33, size=50).image(mesh.points @ [1, 10, 100][:dimension])
    x, y = np.meshgrid(*[np.arange(0.01, 1, 0.02)] * 2)
    expected = np.where(
        (abs(x - 0.3) < 0.1) & (abs(y - 0.3) < 0.1), np.nan, x + 10 * y + 33 * (dimension == 3)
    )
    np.testing.assert_allclose(image, expected, rtol=1e-12)


def test_spread_keeps_the_mass_of_a_box_smaller_than_a_pixel():
    lower, upper = np.array([[0, 0], [1.51, 0.71]]), np.array([[1, 1], [1.52, 0.72]])
    image = spread(lower, upper, np.array([0.4, 0.6]), np.array([[0, 0], [2, 1]]), size=2)
    np.testing.assert_allclose(image, [[0.4, 0], [0.4, 1.2]])


def test_numbers_show_the_digits_that_their_sd_supports():
    assert number(5000123.456, 2.0) == "5,000,123.5"
    assert [number(value) for value in (0.0, -0.012345, 3.86e-7, np.nan)] == ["0", "−0.0123", "3.86e−07", "–"]
    assert [share(value) for value in (1e-5, 0.5, 0.99999)] == ["< 0.1%", "50%", "> 99.9%"]
