"""Meshes and flows from files. The sample channel's areas and lengths are known from its corners."""

import contextlib
from pathlib import Path

import gmsh
import meshio
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adr_inverse import Case, InputError, check, simulate
from adr_inverse.meshing.files import read_mesh, write_vtu
from adr_inverse.parallel import Team
from adr_inverse.site import prepare

MESHES = Path(__file__).parents[2] / "meshes"
SAMPLE = MESHES / "channel.msh"
LENGTHS = {"inlet": 4, "outlet": 4, "banks": 20, "pier": 4 * np.hypot(1, 0.5)}
NUMBERS = {"inlet": "1", "outlet": "2", "banks": "3", "pier": "4", "water": "5", "sediment": "6"}


def generate(path, options=None, change=None, geometry="channel.geo"):
    gmsh.initialize(readConfigFiles=False, interruptible=False)
    try:
        gmsh.option.setNumber("General.Terminal", 0)
        gmsh.open(str(MESHES / geometry))
        for name, value in (options or {}).items():
            gmsh.option.setNumber(f"Mesh.{name}", value)
        if change:
            change()
        gmsh.model.mesh.generate(2)
        gmsh.write(str(path))
    finally:
        gmsh.finalize()
    return path


def length(mesh, name):
    return np.linalg.norm(np.diff(mesh.points[mesh.boundaries[name]], axis=1), axis=2).sum()


def assert_channel(mesh, label=str):
    assert mesh.volumes().sum() == pytest.approx(39)
    assert mesh.volumes(mesh.regions[label("sediment")]).sum() == pytest.approx(1)
    assert {name: length(mesh, label(name)) for name in LENGTHS} == pytest.approx(LENGTHS)


@pytest.mark.parametrize("binary", [0, 1])
@pytest.mark.parametrize("version", [2.2, 4.1])
@pytest.mark.parametrize("options", [{}, {"ElementOrder": 2}, {"RecombineAll": 1}])
def test_gmsh_formats(tmp_path, version, binary, options):
    assert_channel(
        read_mesh(generate(tmp_path / "m.msh", {"MshFileVersion": version, "Binary": binary} | options))
    )


@pytest.mark.parametrize("version", [2.2, 4.1])
def test_gmsh_groups_and_line_ends(tmp_path, version):
    path, options = tmp_path / "m.msh", {"MshFileVersion": version}
    path.write_bytes(generate(path, options).read_bytes().replace(b"\n", b"\r\n"))
    assert_channel(read_mesh(path))
    generate(path, options, lambda: [gmsh.model.removePhysicalName(name) for name in NUMBERS])
    assert_channel(read_mesh(path), NUMBERS.get)
    bare = read_mesh(generate(path, options, gmsh.model.removePhysicalGroups))
    assert (bare.volumes().sum(), length(bare, "left")) == pytest.approx((39, 4))
    generate(path, options, lambda: gmsh.model.removePhysicalGroups([(2, 5), (2, 6)]))
    with pytest.raises(InputError, match=r"m\.msh: .*physical group, not its boundary alone"):
        read_mesh(path)


@pytest.mark.parametrize("binary", [0, 1])
def test_save_all_keeps_its_groups(tmp_path, binary):
    assert_channel(read_mesh(generate(tmp_path / "m.msh", {"SaveAll": 1, "Binary": binary})))


def test_the_study_geometry(tmp_path):
    mesh = read_mesh(generate(tmp_path / "m.msh", geometry="study.geo"))
    assert (mesh.volumes().sum(), length(mesh, "obstacles")) == pytest.approx((1 - 0.025 - 0.0375, 1.5))


def tagged_cells():
    mesh = read_mesh(SAMPLE)
    lines = np.concatenate([mesh.boundaries[name] for name in LENGTHS])
    on_lines = np.repeat([1, 2, 3, 4], [len(mesh.boundaries[name]) for name in LENGTHS])
    return mesh, lines, on_lines, 5 + np.isin(np.arange(len(mesh.cells)), mesh.regions["sediment"])


@pytest.mark.parametrize("suffix", ["xdmf", "vtu", "vtk"])
def test_meshio_formats(tmp_path, suffix):
    mesh, lines, on_lines, on_cells = tagged_cells()
    cells = [("line", lines), ("triangle", mesh.cells)]
    points = np.pad(mesh.points, ((0, 0), (0, 1)))
    meshio.write(tmp_path / f"m.{suffix}", meshio.Mesh(points, cells, cell_data={"id": [on_lines, on_cells]}))
    assert_channel(read_mesh(tmp_path / f"m.{suffix}"), NUMBERS.get)


def swirl(points):
    return np.column_stack([1 + 0.1 * points[:, 1], 0.05 * points[:, 0]])


def case_on(mesh=SAMPLE, **tables):
    return Case(
        **{
            "domain": {"mesh": mesh},
            "transport": {"diffusivity": 0.5},
            "time": {"end": 4, "steps": 4},
            "sources": {"bed": {"centre": [1.5, 1.5], "truth": 1}},
            "sensors": {"path": np.array([[3.0, 1.0]]), "times": [4]},
        }
        | tables
    )


def imported(path, **keys):
    site = prepare(case_on(flow={"kind": "file", "path": path, **keys}), "simulate", Team())
    np.testing.assert_allclose(site.tables["flow"], swirl(site.mesh.points), atol=1e-4)
    return site


def test_dolfinx_xdmf_with_tags_and_a_velocity(tmp_path):
    from dolfinx import fem, io
    from dolfinx import mesh as meshes
    from mpi4py import MPI

    domain = meshes.create_rectangle(MPI.COMM_SELF, [[0, 0], [10, 4]], [10, 4])
    domain.topology.create_connectivity(1, 2)
    velocity = fem.Function(fem.functionspace(domain, ("Lagrange", 1, (2,))), name="wind")
    velocity.interpolate(lambda x: swirl(x.T).T)
    with io.XDMFFile(MPI.COMM_SELF, tmp_path / "m.xdmf", "w") as file:
        file.write_mesh(domain)
        for dimension, tag, where in ((1, 7, lambda x: x[0] < 1e-9), (2, 0, lambda x: x[0] < 2.1)):
            found = meshes.locate_entities(domain, dimension, where)
            tags = meshes.meshtags(domain, dimension, found, np.full(len(found), tag, dtype=np.int32))
            tags.name = f"tags{dimension}"
            file.write_meshtags(tags, domain.geometry)
        file.write_function(velocity)
    mesh = read_mesh(tmp_path / "m.xdmf")
    assert (mesh.volumes().sum(), mesh.volumes(mesh.regions["0"]).sum()) == pytest.approx((40, 8))
    assert length(mesh, "7") == pytest.approx(4)
    assert tmp_path / "m.h5" in imported(tmp_path / "m.xdmf").files


def test_flows_from_tables_and_mesh_files(tmp_path):
    mesh = read_mesh(SAMPLE)
    grid = np.stack(np.meshgrid(np.linspace(0, 10, 6), np.linspace(0, 4, 3)), axis=-1).reshape(-1, 2)
    scattered = np.vstack([grid, np.random.default_rng(0).uniform([0, 0], [10, 4], (200, 2))])
    for points in (grid, scattered, mesh.points.round(4)):
        np.savetxt(tmp_path / "v.csv", np.hstack([points, swirl(points)]), header="x y vx vy")
        site = imported(tmp_path / "v.csv")
    assert "divergence" in site.notes[0]
    assert "wall leakage" in site.warnings[0]
    write_vtu(tmp_path / "v.vtu", mesh, {"drift": 0 * mesh.points, "current": swirl(mesh.points)})
    imported(tmp_path / "v.vtu", field="Current")
    with pytest.raises(InputError, match=r"set flow\.field.*drift, current"):
        imported(tmp_path / "v.vtu")


def test_a_flow_must_cover_the_domain(tmp_path):
    mesh = read_mesh(SAMPLE)
    short = type(mesh)(mesh.origin, mesh.points * [0.9, 1], mesh.cells)
    write_vtu(tmp_path / "v.vtu", short, {"velocity": swirl(short.points)})
    np.savetxt(tmp_path / "v.csv", np.hstack([short.points, swirl(short.points)]), header="x y vx vy")
    for name in ("v.vtu", "v.csv"):
        with pytest.raises(InputError, match=f"{name}: does not cover the domain"):
            imported(tmp_path / name)


@pytest.mark.mpi
def test_names_of_a_mesh_reach_the_solver():
    """In still water a region's source fills the closed channel at a known rate."""
    case = case_on(sources={"bed": {"region": "Sediment", "truth": 39}}, transport={"diffusivity": 1e5})
    assert simulate(case).readings["value"].item() == pytest.approx(4, rel=1e-3)
    with pytest.raises(InputError, match=r"no boundary 'inlett'\. Did you mean 'inlet'"):
        check(case.replace({"boundaries.inlett.value": 0}))
    with pytest.raises(InputError, match=r"channel\.msh: its cells are 2D, but the case is 3D"):
        check(case.replace({"domain.dimension": 3}))
    with pytest.raises(InputError, match="a 2D domain needs the column y"):
        check(case.replace({"sensors.path": np.array([3.0])}))


@pytest.mark.parametrize("name", ["text.msh", "binary.msh", "m.vtu", "m.xdmf", "m.vtk"])
def test_cut_off_meshes(tmp_path, name):
    path, mesh = tmp_path / name, read_mesh(SAMPLE)
    if path.suffix == ".msh":
        generate(path, {"Binary": name == "binary.msh"})
    else:
        meshio.write(path, meshio.Mesh(np.pad(mesh.points, ((0, 0), (0, 1))), [("triangle", mesh.cells)]))
    whole = path.read_bytes()
    for share in (0, 0.1, 0.5, 0.8, 0.97):
        path.write_bytes(whole[: int(share * len(whole))])
        with pytest.raises(InputError, match=f"{name}: .*cut off"):
            read_mesh(path)


def test_mesh_files_are_never_executed(tmp_path):
    script = f'Printf("ran") > "{tmp_path / "mark"}";\n'
    (tmp_path / "m.msh").write_bytes(SAMPLE.read_bytes())
    for name in ("m.msh.opt", "script.msh", "script.geo"):
        (tmp_path / name).write_text(script)
    check(case_on(tmp_path / "m.msh"))
    (tmp_path / "tail.msh").write_text("$MeshFormat\n4.1 0 8\n$EndMeshFormat\n" + script + "$EndElements\n")
    (tmp_path / "head.msh").write_text(script + SAMPLE.read_text())
    for name in ("script.msh", "script.geo", "tail.msh", "head.msh"):
        with pytest.raises(InputError, match=name):
            check(case_on(tmp_path / name))
    assert not (tmp_path / "mark").exists()


@settings(max_examples=150)
@given(
    st.integers(0, 1098), st.integers(0, 3), st.sampled_from(["", "0", "-1", "7", "9999", "nan", "x", "1.5"])
)
def test_any_damage_is_read_or_refused(tmp_path_factory, line, word, replacement):
    lines = [text.split() for text in SAMPLE.read_text().splitlines()]
    lines[line % len(lines)][word : word + 1] = [replacement]
    path = tmp_path_factory.getbasetemp() / "fuzzed.msh"
    path.write_text("\n".join(map(" ".join, lines)))
    with contextlib.suppress(InputError):
        read_mesh(path)
