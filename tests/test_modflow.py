"""MODFLOW 6 itself solves each flow here, and its transport model is the reference."""

import datetime
import shutil
from pathlib import Path

import aquifers
import flopy
import numpy as np
import pytest
from aquifers import Aquifer, mf6
from pde.cases import check, check_close, readings

import adr_inverse as adr
from adr_inverse import InputError
from adr_inverse.parallel import Team
from adr_inverse.site import prepare

SHAPE, CELL = (8, 20), 10.0


@pytest.mark.parametrize(("layers", "parts", "slabs", "steps"), [(1, 3, 1, 3), (3, 3, 3, 2)])
def test_curves_and_mass_against_a_refined_transport_run(layers, parts, slabs, steps, tmp_path):
    aquifer = Aquifer(layers, 0)
    case = aquifer.case(aquifer.solve_flow(tmp_path / "model"))
    reference = aquifer.reference(tmp_path / "refined", parts, slabs, steps)
    check_close(aquifers.curves_of(case), reference, 0.03)
    results = adr.run(
        case.replace({"readings.path": aquifer.sampled(reference, 0), "inference.samples": 100})
    )
    total, budget = results.total("leak"), results.mass_budget.iloc[0]
    assert results.fit["censored"].mean() > 0.2
    check(abs(total["mean"] / aquifers.MASS - 1), 0.08)
    assert total["lower"] < aquifers.MASS < total["upper"]
    check(abs(budget["residual"] / budget["released"]), 1e-6)


def cells(parts):
    return {"nrow": SHAPE[0] * parts, "ncol": SHAPE[1] * parts, "delr": CELL / parts, "delc": CELL / parts}


def strip(
    folder, layers=1, grid=None, flow=None, more=None, periods=((1, 1, 1),), polygons=None, parts=1, **options
):
    """Recharge and a well in a strip of 200 m by 80 m, between two heads."""

    def build():
        simulation = mf6.MFSimulation(sim_ws=folder, verbosity_level=0)
        start = "2020-01-01T00:00:00"
        mf6.ModflowTdis(
            simulation, nper=len(periods), perioddata=list(periods), time_units="days", start_date_time=start
        )
        mf6.ModflowIms(
            simulation, complexity="complex", inner_dvclose=1e-9, outer_dvclose=1e-8, outer_maximum=500
        )
        model = mf6.ModflowGwf(simulation, modelname="site", **{"save_flows": True} | options)
        given = {
            "nlay": layers,
            "top": 12,
            "botm": np.linspace(12, 0, layers + 1)[1:],
            "length_units": "meters",
        }
        if polygons:
            mf6.ModflowGwfdisv(model, **given | polygons)
        else:
            mf6.ModflowGwfdis(
                model,
                **given | cells(parts) | (grid or {}),
            )

        def cell(row, column):
            return (layers - 1, row * SHAPE[1] + column) if polygons else (layers - 1, row, column)

        mf6.ModflowGwfic(model, strt=12)
        mf6.ModflowGwfnpf(
            model, **{"k": 10, "save_specific_discharge": True, "save_saturation": True} | (flow or {})
        )
        ends = ((0, 7), (SHAPE[1] * parts - 1, 6))
        heads = [(cell(row, column), head) for row in range(SHAPE[0] * parts) for column, head in ends]
        mf6.ModflowGwfchd(model, stress_period_data=heads)
        mf6.ModflowGwfrcha(model, recharge=5e-4, pname="rain")
        rates = {
            at: [(cell(3 * parts + parts // 2, 14 * parts + parts // 2), -5 - 25 * (at % 2))]
            for at in range(len(periods))
        }
        mf6.ModflowGwfwel(model, stress_period_data=rates)
        saved = [("HEAD", "ALL"), ("BUDGET", "ALL")]
        mf6.ModflowGwfoc(model, budget_filerecord="site.cbc", head_filerecord="site.hds", saverecord=saved)
        if more:
            more(model)
        aquifers.run(simulation)

    Team().first(build)
    wells = {"sensor": ["a", "b", "pump"], "x": [95, 125, 145], "y": [45, 35, 45], "top": 12, "bottom": 0}
    return adr.Case(
        flow={"kind": "modflow", "path": folder},
        transport={"porosity": 0.25, "longitudinal_dispersivity": 10, "transverse_dispersivity": 3},
        time={"end": 800, "steps": 40},
        sources={"leak": {"centre": [45, 45, 3], "truth": {"time": [0, 100, 200], "value": [0, 1, 0]}}},
        initial={"known": 0},
        sensors={"path": wells, "times": np.arange(40, 801, 40)},
        domain={"refine": 0, "sublayers": 1},
    )


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return strip(Team().share(tmp_path_factory.mktemp("plain")))


def closes(case):
    budget = adr.simulate(case).mass_budget
    check((budget["residual"] / budget["released"]).abs().max(), 1e-6)


def test_a_moved_and_turned_grid_in_feet(plain, tmp_path):
    turn, origin = np.radians(30), np.array([5e5, 4e6])
    case = strip(
        tmp_path, grid={"xorigin": origin[0], "yorigin": origin[1], "angrot": 30, "length_units": "feet"}
    )

    def placed(x, y):
        return 0.3048 * (
            origin + np.column_stack([x, y]) @ [[np.cos(turn), np.sin(turn)], [-np.sin(turn), np.cos(turn)]]
        )

    wells = plain.sensors.path
    changes = {
        "units": {"time": "day", "length": "m"},
        "sensors.path": placed(wells["x"], wells["y"]),
        "sources.leak.centre": placed([45], [45])[0],
        "transport.longitudinal_dispersivity": 3.048,
        "transport.transverse_dispersivity": 3 * 0.3048,
    }
    check_close(readings(case.replace(changes)) * 0.3048**3, readings(plain), 0.005)


@pytest.mark.mpi
@pytest.mark.parametrize("layers", [1, 2])
def test_a_vertex_grid_gives_what_the_structured_one_does(layers, folder):
    """Every other cell has two corners more, as beside the finer part of a quadtree."""
    x, y = np.meshgrid(np.arange(41) * CELL / 2, (SHAPE[0] - np.arange(9)) * CELL)
    number, polygons = np.arange(x.size).reshape(x.shape), []
    for row, column in np.ndindex(SHAPE):
        along = slice(2 * column, 2 * column + 3, 1 + column % 2)
        corners = [*number[row, along], *number[row + 1, along][::-1]]
        polygons.append([len(polygons), x[0, 2 * column + 1], y[row, 0] - CELL / 2, len(corners), *corners])
    vertices = list(zip(range(x.size), x.ravel(), y.ravel(), strict=True))
    given = {"ncpl": len(polygons), "nvert": x.size, "vertices": vertices, "cell2d": polygons}
    case = strip(folder / "vertex", layers, polygons=given)
    check_close(readings(case), readings(strip(folder / "structured", layers)), 0.01)
    closes(case)


def modflows_transport(folder):
    """A line source and the wells of `strip`, on its grid of three parts and in its own steps."""
    simulation = mf6.MFSimulation.load(sim_ws=folder, verbosity_level=0)
    model = mf6.ModflowGwt(simulation, modelname="solute")
    solver = mf6.ModflowIms(
        simulation, linear_acceleration="bicgstab", inner_dvclose=1e-12, filename="solute.ims"
    )
    simulation.register_ims_package(solver, ["solute"])
    mf6.ModflowGwfgwt(simulation, exgmnamea="site", exgmnameb="solute")
    mf6.ModflowGwtdis(model, top=12, botm=0, **cells(3))
    mf6.ModflowGwtic(model, strt=0)
    mf6.ModflowGwtmst(model, porosity=0.25)
    mf6.ModflowGwtadv(model, scheme="central")
    mf6.ModflowGwtdsp(model, alh=10, ath1=3)
    mf6.ModflowGwtssm(model)
    mf6.ModflowGwtsrc(model, stress_period_data={0: [((0, row, 13), 1 / 24) for row in range(24)], 1: []})
    mf6.ModflowGwtoc(
        model, concentration_filerecord="solute.ucn", saverecord=[("CONCENTRATION", "FREQUENCY", 20)]
    )
    aquifers.run(simulation)
    with flopy.utils.HeadFile(Path(folder) / "solute.ucn", text="concentration") as saved:
        return saved.get_alldata()[:, 0, [10, 13, 10], [28, 37, 43]].T


def test_a_water_table_that_follows_the_pumping(tmp_path):
    def storage(model):
        mf6.ModflowGwfsto(model, iconvert=1, sy=0.2, ss=1e-5, transient={0: True})
        model.ic.strt = 6.5

    periods = [(200, 100, 1)] * 4
    case = strip(tmp_path, flow={"icelltype": 1}, more=storage, periods=periods, parts=3)
    source = {"region": "line", "truth": {"start": [0], "end": [200], "value": [1]}}
    case = case.replace({"sources.leak": source, "domain.regions.line": [[43.4, 0], [46.6, 80]]})
    made = adr.simulate(case)
    check_close(made.readings["value"], modflows_transport(tmp_path).ravel(), 0.015)
    check(abs(made.mass_budget["residual"][0] / 200), 1e-6)


def test_stress_periods_in_date_times(tmp_path):
    case = strip(tmp_path, periods=[(400, 1, 1)] * 2)
    start = datetime.datetime(2020, 1, 1)
    dated = {"units": {"time": "day"}, "time.start": start, "time.end": start + datetime.timedelta(800)}
    check_close(readings(case.replace(dated)), readings(case), 1e-9)
    with pytest.raises(InputError, match=r"does not lie within the MODFLOW model's \(0 to 800\)"):
        adr.check(case.replace({"time.end": 900}))


@pytest.mark.parametrize("newton", [None, "NEWTON"])
def test_dry_inactive_and_pass_through_cells(newton, tmp_path):
    """The top layer is dry. A lasting source of the recharge's own concentration leaves the water uniform."""
    domain = np.ones((4, *SHAPE), dtype=int)
    domain[:, :2, 6:9], domain[2, 4:, 3:12] = 0, -1
    bottoms = np.array([9, 5, 3, 0])[:, None, None] + np.linspace(0, -0.5, SHAPE[1]) + np.zeros((SHAPE[0], 1))
    bottoms[2][domain[2] < 0] = bottoms[1][domain[2] < 0]
    case = strip(tmp_path, 4, {"idomain": domain, "botm": bottoms}, {"icelltype": 1}, newtonoptions=newton)
    site = prepare(case, "simulate", Team())
    assert site.mesh.origin[2] + site.mesh.extent[2] == pytest.approx(7, abs=0.1)
    closes(case.replace({"sources.leak.centre": [45, 45, 12]}))
    everything = {
        "boundaries": {"rain": {"inflow": 2}, "CHD_0": {"inflow": 2}},
        "initial.known": 2,
        "sources": None,
    }
    check_close(readings(case.replace(everything)), 2, 1e-5)
    rain = adr.simulate(case.replace({"sources.leak": {"boundary": "rain", "truth": 1}})).mass_budget
    assert rain["released"][0] == pytest.approx(5e-4 * 800 * CELL**2 * (160 - 6 - 16), rel=0.12)
    with pytest.raises(InputError, match="'high' lies above the water table"):
        adr.check(case.replace({"sensors.path": {"sensor": ["high"], "x": [95], "y": [45], "z": [10]}}))


def test_a_screen_is_weighted_by_the_flow_across_it(tmp_path):
    """Two layers that hardly mix, of which the lower carries nine tenths of the water."""
    case = strip(tmp_path, 2, flow={"k": [1, 9], "k33": 100}, more=lambda model: model.remove_package("rain"))
    wells = {"sensor": list("abcd"), "x": 75, "y": 45, "z": [None, 12, 6, 12], "z2": [None, 6, 0, 0]}
    wells |= {"top": [12, None, None, None], "bottom": [0, None, None, None]}
    changes = {
        "sensors.path": wells,
        "transport.vertical_dispersivity": 0.01,
        "transport.porosity": [0.1, 0.3],
    }
    screen, upper, lower, line = readings(case.replace(changes))
    check_close(line, (upper + lower) / 2, 0.01)
    check_close(screen, 0.1 * upper + 0.9 * lower, 0.01)
    by_name = changes | {"transport.porosity": {"layer1": 0.1, "Layer2": 0.3}}
    check_close(readings(case.replace(by_name))[0], screen, 1e-9)


def test_a_screen_in_a_pumping_well_reads_the_pumped_water(tmp_path):
    def pump(model):
        model.wel.stress_period_data.set_data({0: [((0, 3, 14), -1), ((1, 3, 14), -9)]})

    wells = {
        "sensor": list("abc"),
        "x": 145,
        "y": 45,
        "z": [None, 9, 3],
        "top": [12, None, None],
        "bottom": [0, None, None],
    }
    case = strip(tmp_path, 2, more=pump).replace(
        {"sensors.path": wells, "transport.vertical_dispersivity": 0.01}
    )
    screen, upper, lower = readings(case)
    check_close(screen, 0.1 * upper + 0.9 * lower, 1e-6)


def test_steps_that_were_not_saved_and_wells_that_join_layers_are_named(tmp_path):
    def more(model):
        mf6.ModflowGwfsto(model, ss=1e-3, transient={0: True})
        model.oc.saverecord = {0: [("BUDGET", "LAST")]}
        screens = [[0, layer, (layer, 2, 1), 12 - 6 * layer, 6 - 6 * layer, 1, 0.2] for layer in range(2)]
        mf6.ModflowGwfmaw(
            model, nmawwells=1, packagedata=[[0, 0.1, 0, 7, "THIEM", 2]], connectiondata=screens, pname="idle"
        )

    found = " ".join(adr.check(strip(tmp_path, 2, more=more, periods=[(400, 4, 1)] * 2)).findings)
    assert "skips steps" in found
    assert "Water enters 'idle' from some cells" in found


def test_a_box_takes_a_part_of_the_model(plain):
    part = plain.replace({"domain.box": [[10, 0], [180, 80]]})
    check_close(readings(part), readings(plain), 0.01)
    closes(part)


@pytest.mark.mpi
def test_design_and_predictions(plain):
    stated = {"sources.leak.prior": {"mean": 0, "sd": 1, "length": 100}, "readings.noise_sd": 1e-3}
    layout = adr.place_sensors(plain.replace(stated | {"design": {"grid": 20, "count": 1}}))
    assert np.hypot(*(layout.sensors.loc[0, ["x", "y"]] - [45, 45])) < 20
    found = adr.predict(plain.replace(stated), [[110, 40]], [400]).iloc[0]
    wanted = readings(
        plain.replace({"sensors": {"path": np.array([[110, 40]]), "times": [400]}, "readings": None})
    )
    assert found["lower"] < wanted[0, 0] < found["upper"] < 1.2 * wanted[0, 0]


@pytest.mark.parametrize(
    ("name", "edit", "rerun", "message"),
    [
        ("site.nam", ("SAVE_FLOWS", ""), True, r"Add SAVE_FLOWS to the options of site\.nam"),
        ("site.oc", ("SAVE  BUDGET  ALL", ""), True, "SAVE BUDGET ALL"),
        ("site.oc", ("BUDGET  FILEOUT  site.cbc", ""), False, "Add BUDGET FILEOUT"),
        ("site.dis", ("END options", "NOGRB\nEND options"), False, "NOGRB keeps the grid"),
        ("site.cbc", None, False, r"site\.cbc: no such file\. Run MODFLOW 6"),
        ("mfsim.nam", None, False, r"has no mfsim\.nam"),
        ("site.cbc", 3000, False, r"site\.cbc: "),
        ("site.dis.grb", 900, False, "cut off, damaged"),
    ],
)
def test_what_was_not_saved_is_named(name, edit, rerun, message, plain, tmp_path):
    path = shutil.copytree(plain.flow.path, tmp_path / "model") / name
    if edit is None:
        path.unlink()
    elif isinstance(edit, int):
        path.write_bytes(path.read_bytes()[:edit])
    else:
        path.write_text(path.read_text().replace(*edit))
    if rerun:
        flopy.run_model("mf6", None, path.parent, silent=True)
    with pytest.raises(InputError, match=message):
        adr.check(plain.replace({"flow.path": path.parent}))


def test_a_package_or_the_heads_that_were_not_saved(tmp_path):
    with pytest.raises(InputError, match=r"do not balance.*Add SAVE_FLOWS"):
        adr.check(strip(tmp_path / "a", flow={"save_flows": True}, save_flows=False))
    case = strip(tmp_path / "b", flow={"icelltype": 1})
    (tmp_path / "b" / "site.hds").unlink()
    with pytest.raises(InputError, match="Add HEAD FILEOUT"):
        adr.check(case)
