"""Mass budgets, footprints and what sensors read."""

import meshio
import numpy as np
import pytest
from helpers import study_case
from pde.cases import SCHEMES, box_case, check, check_close, readings

from adr_inverse import simulate
from adr_inverse.meshing.box import mesh_box


def masses(case):
    """The integral of the P1 field at each snapshot."""
    result = simulate(case)
    mesh = result.scene.mesh
    corners = mesh.points[mesh.cells]
    volumes = np.abs(np.linalg.det(corners[:, 1:] - corners[:, :1])) / [1, 2, 6][mesh.dimension - 1]
    return result.fields.times, result.fields.changing["concentration"][:, mesh.cells].mean(2) @ volumes


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_closed_flow_keeps_its_mass(scheme):
    """Taylor–Hood flow is free of divergence against P1 fields, so their mass is kept to the tolerance."""
    changes = {
        "initial": {"known": 0},
        "time.scheme": scheme,
        "sources.amplitude.truth": 20,
        "readings": None,
    }
    times, found = masses(study_case(changes | {"inference": None, "sources.amplitude.centre": [0.7, 0.3]}))
    check_close(found, times, 1e-6)


@pytest.mark.parametrize("dimension", [1, 2, 3])
@pytest.mark.parametrize("width", [0, 1e-9, 0.004, 0.02, 0.04, 0.07])
def test_a_footprint_narrower_than_a_cell_keeps_its_mass(dimension, width):
    centre = [0.47, 0.52, 0.55][:dimension]
    source = {"centre": centre, "width": width, "strength": 3, "truth": 1}
    times, found = masses(box_case([1] * dimension, 0.2, [centre], [1], {"sources.a": source}))
    check_close(found, 3 * times, 1e-4)


def test_a_region_is_a_uniform_source_of_mass_one(tmp_path):
    mesh = mesh_box(np.array([[0.0, 0], [1, 0.1]]), np.zeros((0, 2, 2)), 0.02)
    tags = [np.where(mesh.centroids[:, 0] < 0.4, 1, 2)]
    meshio.Mesh(
        np.pad(mesh.points, ((0, 0), (0, 1))),
        [("triangle", mesh.cells)],
        cell_data={"gmsh:physical": tags, "gmsh:geometrical": tags},
        field_data={"pond": np.array([1, 2]), "bank": np.array([2, 2])},
    ).write(tmp_path / "site.msh", file_format="gmsh22", binary=False)
    x, waves = np.array([0.1, 0.4, 0.7]), np.pi * np.arange(1, 2000)
    changes = {"domain": {"mesh": tmp_path / "site.msh"}, "sources.a": {"region": "pond", "truth": 1}}
    case = box_case([1, 1], 1, np.column_stack([x, x / 10]), [1], changes)
    modes = 2 * np.sin(0.4 * waves) / waves * -np.expm1(-0.05 * waves**2) / (0.05 * waves**2)
    check_close(readings(case)[:, 0], (0.4 + np.cos(np.outer(x, waves)) @ modes) / 0.04, 1e-3)
    check_close(*masses(case)[::-1], 1e-6)


@pytest.mark.mpi
def test_a_line_sensor_reads_the_mean_along_its_path():
    sensors = {"sensor": ["a", "b", "c"], "x": [0, 0.1, 0.3], "y": [0, 0.2, 0.4]}
    sensors |= {"x2": [1, 0.9, np.nan], "y2": [0, 0.7, np.nan]}
    changes = {"domain.degree": 2, "sensors.path": sensors, "initial.known": lambda p: p[:, 0] ** 2 + p[:, 1]}
    found = readings(box_case([1, 1], 0.2, [[0, 0]], [0], changes))[:, 0]
    check_close(found, np.array([1 / 3, (0.9**3 - 0.1**3) / 2.4 + 0.45, 0.49]), 1e-10)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_window_reads_the_mean_over_time(scheme):
    changes = {
        "time": {"end": 1, "steps": 10, "scheme": scheme},
        "sources.a": {"footprint": lambda p: 1.0, "truth": 1},
        "sensors.window": 0.24,
    }
    check(abs(readings(box_case([1], 0.25, [0.3], [0.37], changes))[0, 0] - 0.25), 1e-10)


@pytest.mark.mpi
@pytest.mark.parametrize("dimension", [1, 2, 3])
def test_a_sensor_on_every_vertex_reads_its_value(dimension):
    points = np.stack(np.meshgrid(*[np.linspace(0, 1, 6)] * dimension), axis=-1).reshape(-1, dimension)

    def state(p):
        return np.sin(p @ [3, 5, 7][:dimension])

    found = readings(box_case([1] * dimension, 0.2, points, [0], {"initial.known": state}))
    check_close(found[:, 0], state(points), 1e-10)


@pytest.mark.parametrize(("degree", "diffusivity"), [(1, 1e-4), (2, 0.05), (2, 1e-3)])
def test_a_uniform_state_stays_uniform_in_a_closed_flow(degree, diffusivity):
    changes = {"domain.degree": degree, "transport.diffusivity": diffusivity, "initial": {"known": 50}}
    changes |= {"sources": None, "readings": None, "time.scheme": None}
    check_close(readings(study_case(changes)), 50, 1e-9)
