"""Solved flows against published and closed-form ones."""

import numpy as np
import pytest
from pde.cases import box_case, check, check_close, model_of

from adr_inverse import Case, simulate
from adr_inverse.assembly.viscous import _coarse_enough
from adr_inverse.meshing.box import mesh_box
from adr_inverse.meshing.coarsen import coarsened
from adr_inverse.workflow.new import EXAMPLES

# From Ghia, Ghia and Shin (1982), tables I and II: position, then the velocity at Re 100 and at Re 1000.
GHIA_U = [(0.1016, -0.06434, -0.29730), (0.1719, -0.10150, -0.38289), (0.4531, -0.21090, -0.10648),
          (0.7344, 0.00332, 0.18719), (0.9531, 0.68717, 0.46604)]  # fmt: skip
GHIA_V = [(0.0938, 0.12317, 0.32627), (0.2344, 0.17527, 0.32235), (0.8047, -0.24533, -0.31966),
          (0.9063, -0.16914, -0.51550), (0.9531, -0.08864, -0.33714)]  # fmt: skip


@pytest.mark.parametrize(("reynolds", "cells", "column"), [(100, 16, 1), (1000, 64, 2)])
def test_cavity_centrelines(reynolds, cells, column):
    points = [[0.5, row[0]] for row in GHIA_U] + [[row[0], 0.5] for row in GHIA_V]
    flow = {"kind": "navier-stokes", "reynolds": reynolds, "walls": {"top": [1, 0]}}
    velocity = model_of(box_case([1, 1], 1 / cells, points, [1], {"flow": flow})).velocity_at_sites
    found = np.r_[velocity[:5, 0], velocity[5:, 1]]
    check(np.abs(found - np.array(GHIA_U + GHIA_V)[:, column]).max(), 0.02)


def write_cylinder_mesh(path):
    import gmsh

    gmsh.initialize(readConfigFiles=False, interruptible=False)
    try:
        gmsh.option.setNumber("General.Terminal", 0)
        shapes = gmsh.model.geo
        corners = [shapes.addPoint(x, y, 0, 0.04) for x, y in [(0, 0), (2.2, 0), (2.2, 0.41), (0, 0.41)]]
        centre = shapes.addPoint(0.2, 0.2, 0)
        rim = [
            shapes.addPoint(x, y, 0, 0.004) for x, y in [(0.25, 0.2), (0.2, 0.25), (0.15, 0.2), (0.2, 0.15)]
        ]
        sides = [shapes.addLine(corners[at - 1], corners[at]) for at in range(4)]
        arcs = [shapes.addCircleArc(rim[at - 1], centre, rim[at]) for at in range(4)]
        fluid = shapes.addPlaneSurface([shapes.addCurveLoop(sides), shapes.addCurveLoop(arcs)])
        shapes.synchronize()
        for dimension, tag, name in [(1, sides[0], "inlet"), (1, sides[2], "outlet"), (2, fluid, "fluid")]:
            gmsh.model.addPhysicalGroup(dimension, [tag], name=name)
        gmsh.model.mesh.generate(2)
        gmsh.write(str(path))
    finally:
        gmsh.finalize()


def test_the_pressure_drop_over_a_cylinder(tmp_path):
    """Benchmark 2D-1 of Schäfer and Turek (1996), at Re 20."""
    write_cylinder_mesh(tmp_path / "cylinder.msh")
    flow = {"kind": "navier-stokes", "viscosity": 1e-3, "inlets": {"inlet": 0.2}, "outlets": ["outlet"]}
    changes = {"domain": {"mesh": tmp_path / "cylinder.msh"}, "flow": flow}
    model = model_of(box_case([1, 1], 1, [[1, 0.2]], [1], changes))
    points = model.site.mesh.points + model.site.mesh.origin
    front, back = (np.linalg.norm(points - [x, 0.2], axis=1).argmin() for x in (0.15, 0.25))
    pressure = model.flow_fields["pressure"]
    check_close(pressure[front] - pressure[back], 0.11752, 0.01)


@pytest.mark.mpi
@pytest.mark.parametrize("linear", ["direct", "iterative"])
@pytest.mark.parametrize("kind", ["stokes", "navier-stokes"])
def test_a_square_duct(kind, linear):
    """Developed flow, from the double sine series of −Δw = 1."""
    points = np.array([[0.5, 0.5, 0.5], [0.4, 0.25, 0.5], [0.6, 0.2, 0.7]])
    flow = {"kind": kind, "viscosity": 0.1, "inlets": {"left": 2}, "outlets": ["right"]}
    model = model_of(box_case([1, 1, 1], 1 / 6, points, [1], {"flow": flow, "solver.linear": linear}))
    waves = np.pi * np.arange(1, 200, 2)
    modes = 16 / (np.outer(waves, waves) * np.add.outer(waves**2, waves**2))
    mean = (2 / waves) @ modes @ (2 / waves)
    profile = np.array([np.sin(waves * y) @ modes @ np.sin(waves * z) for _, y, z in points])
    check_close(model.velocity_at_sites, np.outer(2 * profile / mean, [1, 0, 0]), 0.01)
    slope = np.polyfit(model.site.mesh.points[:, 0], model.flow_fields["pressure"], 1)[0]
    check_close(slope, -0.1 * 2 / mean, 0.01)


@pytest.mark.parametrize("obstacles", [[], [[[0.25, 0.15], [0.35, 0.4]], [[0.6, 0], [0.62, 0.85]]]])
def test_a_coarser_mesh_covers_the_same_domain(obstacles):
    mesh = mesh_box(np.array([[0, 0], [2, 1]]), np.array(obstacles), 0.02)
    coarse = coarsened(mesh, 0.1, 0.7)
    assert 3 * len(coarse.points) < len(mesh.points) and not coarse.flat().any()
    assert coarse.volumes().sum() == pytest.approx(mesh.volumes().sum(), rel=1e-12)
    for name, facets in mesh.boundaries.items():
        np.testing.assert_array_equal(coarse.points[coarse.boundaries[name]], mesh.points[facets])


@pytest.mark.mpi
def test_a_flow_from_a_coarser_mesh_carries_the_same_and_keeps_mass():
    changes = {"domain.cell_size": 0.009, "time.scheme": None, "time.steps": 10, "solver.cache": False}
    case = Case.load(EXAMPLES / "study").replace(changes | {"initial": {"known": 0}, "inference": None})
    assert model_of(case)._flow["interpolated"]
    coarse, whole = (simulate(case.replace({"flow.coarsen": own})) for own in (True, False))
    check_close(coarse.readings["value"], whole.readings["value"], 2e-5)
    budget = coarse.mass_budget.iloc[0]
    check(abs(budget["stored"] / budget["released"] - 1), 1e-8)


def test_no_coarser_mesh_is_tried_where_a_wake_could_be_thin():
    mesh = mesh_box(np.array([[0, 0], [1, 1]]), np.zeros((0, 2, 2)), 0.01)
    assert _coarse_enough(mesh, 1000, pytest.fail) is None
