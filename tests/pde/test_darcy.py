"""Darcy flow against closed forms."""

import numpy as np
import pytest
from pde.cases import box_case, check, check_close, check_order, model_of, readings

from adr_inverse import InputError
from adr_inverse import check as check_case


def aquifer(upper, cell_size, flow, changes=None):
    changes = {"flow": {"kind": "darcy", **flow}, "transport.porosity": 0.25} | (changes or {})
    return box_case(upper, cell_size, [np.multiply(upper, 0.5)], [1], changes)


def solved(case):
    """The head and the flux at each cell's vertices, and those vertices."""
    model = model_of(case)
    mesh = model.site.mesh
    return model._flow["head"], model._flow["flux"], mesh.points[mesh.cells], mesh


@pytest.mark.mpi
@pytest.mark.parametrize("dimension", [1, 2, 3])
def test_layers_in_series_pass_their_harmonic_mean(dimension):
    flow = {"conductivity": {"clay": 0.1, "elsewhere": 10}, "heads": {"left": 1023, "right": 1020}}
    clay = {"domain.regions.clay": [[0.25, 0, 0][:dimension], [0.5, 1, 1][:dimension]]}
    flux = solved(aquifer([1] * dimension, 0.25, flow, clay))[1]
    check_close(flux, 3 / (0.25 / 0.1 + 0.75 / 10) * np.eye(dimension)[0], 1e-10)


@pytest.mark.mpi
def test_orders_of_the_head_and_the_flux():
    """h = sin(πx) cos(πy) with K = exp(x), where the recharge is −∇·(K∇h)."""

    def exact(points):
        x, y = np.pi * points[..., 0], np.pi * points[..., 1]
        slope = np.pi * np.stack([np.cos(x) * np.cos(y), -np.sin(x) * np.sin(y)], axis=-1)
        return np.sin(x) * np.cos(y), -np.exp(points[..., :1]) * slope

    def recharge(points):
        head, flux = exact(points)
        return 2 * (2 * np.pi**2 * np.exp(points[:, 0]) * head + flux[:, 0])

    flow = {"conductivity": lambda p: np.exp(p[:, 0]), "heads": {"left": 0, "right": 0}, "recharge": recharge}
    errors = []
    for size in (1 / 16, 1 / 32):
        head, flux, points, _ = solved(aquifer([1, 1], size, flow, {"transport.thickness": 2}))
        pairs = zip((head, flux / 2), exact(points), strict=True)
        errors.append([np.sqrt(np.mean((found - wanted) ** 2)) for found, wanted in pairs])
    check_order([own[0] for own in errors], 1.95)
    check_order([own[1] for own in errors], 0.95)


def test_a_well_between_two_rivers():
    """By images, h = Q/4πT · ln((cosh πy − cos π(x − a)) / (cosh πy − cos π(x + a)))."""
    wells = {"w": {"position": [0.4, 2], "rate": -3}}
    head, _, points, _ = solved(
        aquifer([1, 4], 0.02, {"conductivity": 2, "heads": {"left": 0, "right": 0}, "wells": wells})
    )
    x, y = np.pi * points.mean(1).T
    wanted = (
        3
        / (8 * np.pi)
        * np.log(np.divide(*(np.cosh(y - 2 * np.pi) - np.cos(x + way * 0.4 * np.pi) for way in (-1, 1))))
    )
    far = np.hypot(x - 0.4 * np.pi, y - 2 * np.pi) > 0.1 * np.pi
    check_close(head.mean(1)[far], wanted[far], 0.01)


@pytest.mark.mpi
def test_the_flux_is_continuous_and_balances_in_3d():
    flow = {
        "conductivity": lambda p: np.exp(np.sin(p @ [5, 3, 7])),
        "vertical_conductivity": 0.1,
        "heads": {"left": 1},
        "recharge": 0.3,
        "wells": {"w": {"position": [1.3, 0.4], "rate": -2, "screen": [0.1, 0.6]}},
    }
    _, flux, _, mesh = solved(aquifer([2, 1, 1], 0.25, flow))
    outflows = np.sum(mesh.facet_areas() * (flux.sum(1, keepdims=True) - flux) / 3, axis=2).ravel()
    near, far = mesh.neighbours()
    check(np.abs(outflows[near] + outflows[far]).max(), 1e-10)
    check_close(outflows.sum(), 0.3 * 2 - 2, 1e-10)


def test_recharge_dilutes_and_a_well_reads_what_it_pumps():
    """A well that takes all of the water takes all of a lasting source, too."""
    wells = {"w": {"position": [1.5, 0.5], "rate": -2}}
    flow = {"conductivity": 1, "heads": {"left": 0}, "recharge": 0.2, "wells": wells}
    changes = {
        "sources.a": {"centre": [0.8, 0.4], "width": 0.05, "truth": 3},
        "transport.diffusivity": 0.05,
        "sensors": {"path": np.array([[1.5, 0.5]]), "times": [200]},
        "time.end": 200,
        "boundaries.recharge.inflow": 1.5,
    }
    check_close(readings(aquifer([2, 1], 0.05, flow, changes)), (3 + 1.5 * 0.2 * 2) / 2, 1e-4)


def test_a_plume_that_nothing_widens_is_named():
    changes = {
        "transport": {"longitudinal_dispersivity": 0.1, "porosity": 0.25},
        "sources.a.centre": [0.2, 0.5],
    }
    case = aquifer([1, 1], 0.25, {"conductivity": 1, "heads": {"left": 1, "right": 0}}, changes)
    assert "Nothing spreads the plume of 'a'" in check_case(case).findings[0]


@pytest.mark.parametrize(
    ("flow", "message"),
    [
        ({"heads": None}, "needs `heads`"),
        ({"heads": {"west": 1}}, "flow.heads: the mesh has no boundary 'west'"),
        ({"wells": {"w": {"position": [3, 3], "rate": 1}}}, "flow.wells.w: lies outside"),
        ({"wells": {"Left": {"position": [0.5, 0.5], "rate": 1}}}, "has the name of another"),
        ({"wells": {"w": {"position": [0.5], "rate": 1}}}, "has 1 components"),
    ],
)
def test_refusals(flow, message):
    changes = {f"flow.{key}": value for key, value in flow.items()}
    with pytest.raises(InputError, match=message):
        check_case(aquifer([1, 1], 0.25, {"conductivity": 1, "heads": {"left": 1}}, changes))
