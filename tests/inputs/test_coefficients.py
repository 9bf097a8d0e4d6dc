"""A coefficient in each of its forms, and a river's tables."""

import meshio
import numpy as np
import pandas as pd
import pytest
from pde.cases import box_case, check_close, readings, uniform

from adr_inverse import InputError
from adr_inverse.parallel import Team
from adr_inverse.site import prepare
from adr_inverse.site.river import river_water


def site_of(changes, upper=(4, 2)):
    return prepare(box_case(list(upper), 0.5, [[1] * len(upper)], [1], changes), "export", Team())


def test_every_form_gives_the_same_cells(saved, tmp_path):
    mesh = site_of({}).mesh
    x, y = mesh.centroids.T
    points, cells = np.pad(mesh.points, ((0, 0), (0, 1))), [("triangle", mesh.cells)]
    meshio.Mesh(
        points, cells, {"Decay": 1 + points @ [1, 2, 0]}, {"zone": [np.where(x < 1, 3.0, 5.0)]}
    ).write(tmp_path / "f.vtu")
    rows = "Decay rates\n\nX;Y;K;Decay\n0;0;7;1\n4;0;7;5\n0;2;7;5\n4;2;7;9,0\n"
    smooth = [
        saved(rows),
        {"x": [0, 4, 0, 4], "y": [0, 0, 2, 2], "value": [1, 5, 5, 9]},
        {
            "path": pd.DataFrame({"x": [0, 4, 0, 4], "y": [0, 0, 2, 2], "k": [2, 10, 10, 18]}),
            "field": "K",
            "scale": 0.5,
        },
        lambda p: 1 + p @ [1, 2],
        1 + x + 2 * y,
        tmp_path / "f.vtu",
    ]
    stepped = [
        {"Pond": 3, "elsewhere": 5},
        {"all": 5, "pond": "3"},
        {"path": tmp_path / "f.vtu", "field": "zone"},
    ]
    regions = {"domain.regions": {"pond": [[0, 0], [1, 2]], "all": [[0, 0], [4, 2]]}}
    for forms, wanted in ((smooth, 1 + x + 2 * y), (stepped, np.where(x < 1, 3, 5))):
        for given in forms:
            assert site_of(regions | {"transport.decay": given}).coefficient(
                "transport.decay"
            ) == pytest.approx(wanted)


def test_two_soils_in_series():
    """Steady diffusion between two values has one flux, θD ∂c/∂x, in both."""
    changes = {
        "domain.regions.silt": [[0.5], [1]],
        "transport": {
            "diffusivity": {"silt": 0.1, "elsewhere": 1},
            "porosity": {"silt": 0.4, "elsewhere": 0.2},
        },
        "boundaries": {"left": {"value": 1}, "right": {"value": 0}},
        "time.end": 50,
    }
    check_close(readings(box_case([1], 0.05, [0.5], [50], changes)), (1 / 0.04) / (1 / 0.04 + 1 / 0.2), 1e-6)


def test_a_changed_table_is_solved_again(saved):
    def reading(decay):
        path = saved(f"x,decay\n0,{decay}\n1,{decay}\n")
        return readings(
            box_case([1], 0.25, [0.5], [1], {"transport.decay": path, "initial.known": 1, "solver": None})
        )

    assert [reading(1).item(), reading(2).item()] == pytest.approx(np.exp([-1, -2]))


def river(discharge, area=2, more=None):
    changes = {"flow": {"kind": "river", "discharge": discharge, "area": area}, "time.end": 10} | (more or {})
    return site_of(changes, [4])


def test_a_rivers_tables(saved):
    both = saved("x (m),Discharge (L/s),area (m2)\n4,4000,3\n2,3000,2\n2,2000,2\n0,1000,1\n")
    water = river_water(river(both, both, {"units": {}}), 0, 10)
    assert water.capacity == pytest.approx(1 + np.arange(0.125, 2, 0.25))
    assert water.joining["lateral"] == pytest.approx([0.5, 0.5, 0.5, 2.5, 0.5, 0.5, 0.5, 0.5])
    dated = {
        "time": {"start": "2024-05-01 00:00", "end": "2024-05-01 10:00"},
        "units": {"time": "h", "length": "ft"},
    }
    gauge = saved("datetime,discharge (cfs)\n2024-05-01 00:00,1\n2024-05-01 10:00,3\n")
    assert river_water(river(gauge, more=dated), 0, 5).flux == pytest.approx(1.5 * 3600)
    stations = {"x": [0, 0, 4, 4, 4], "time": [0, 10, 0, 5, 10], "value": [1, 3, 3, 3, 9]}
    water = river_water(river(stations, {"time": [0, 10], "value": [2, 1]}), 0, 5)
    assert water.flux[[0, -1], [0, 1], 0] == pytest.approx([1.5, 3])
    assert water.joining["lateral"] == pytest.approx(1.5 / 4 - 0.1)


def gauges(**columns):
    return {"flow": {"kind": "river", "discharge": columns | {"value": [1, 2, 3, 4]}, "area": 2}}


def test_a_unit_that_is_not_converted_is_named():
    assert "no [units]" in site_of({"transport.area": {"x": [0, 4], "area (ft2)": [1, 1]}}, [4]).warnings[0]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"transport.porosity": {"x": [0, 4], "value": [25, 30]}},
            "row 1: value '25' cannot be. It must be a share",
        ),
        ({"transport.decay": lambda p: p[:, 0] - 1}, r"transport\.decay: is -0\.75 at \(0\.25\)"),
        (
            {"transport.decay": {"x": [1, 4], "value": [1, 2]}},
            "its x runs from 1 to 4, and the domain from 0",
        ),
        ({"transport.decay": {"x": [0, 4], "k": [1, 2]}}, "has no column 'decay' or 'value'"),
        ({"transport.decay": {"pond": 1}}, "the mesh has no region 'pond'"),
        ({"transport.decay": {"a": 1}, "domain.regions.a": [[0], [1]]}, "leave out 6 cells.*`elsewhere`"),
        ({"transport.decay": {"path": "k.csv", "feild": "k"}}, "Did you mean 'field'"),
        ({"transport.decay": [1, 2]}, "one value for each of the 8 cells"),
        ({"flow": uniform(1), "transport.porosity": lambda p: 0.2 + p[:, 0] / 10}, "Either water joins"),
        (gauges(km=[0, 4, 0, 4], time=[0, 0, 1, 1]), "'km' names several places"),
        (gauges(x=[0, 0, 4, 4], time=[0, 1, -9, -8]), "at x = 4: its times do not span"),
        (gauges(x=[0, 4, 4, 4], time=[0, 0, 0, 1]), "has another value at that time"),
        ({"flow": {"kind": "river", "discharge": 1}}, "needs `area`"),
        ({"flow": {"kind": "river", "discharge": 1, "area": 2}, "transport.area": 2}, "comes from the flow"),
        (
            {"flow": {"kind": "river", "discharge": {"time": [0, 0.5], "value": [1, 2]}, "area": 2}},
            "do not span",
        ),
        (
            {"flow": {"kind": "river", "discharge": 1, "area": 2}, "boundaries.lateral.value": 1},
            "as `inflow`",
        ),
    ],
)
def test_refusals(changes, message):
    with pytest.raises(InputError, match=message):
        site_of(changes, [4])
