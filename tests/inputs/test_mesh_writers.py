"""Files as VTK, DOLFINx and Gmsh write them. Each fills the box 2 × 1 (× 1) and holds U = (1 + y, 0, 0)."""

import itertools
from pathlib import Path

import gmsh
import meshio
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from vtkmodules import vtkCommonDataModel as model
from vtkmodules import vtkIOXML as xml
from vtkmodules.util.numpy_support import numpy_to_vtk
from vtkmodules.vtkFiltersCore import vtkConvertToPolyhedra
from vtkmodules.vtkFiltersGeometry import vtkGeometryFilter
from vtkmodules.vtkIOHDF import vtkHDFWriter
from vtkmodules.vtkIOLegacy import vtkDataSetWriter
from vtkmodules.vtkIOXdmf2 import vtkXdmfWriter
from vtkmodules.vtkIOXdmf3 import vtkXdmf3Writer

from adr_inverse import Case, InputError, simulate
from adr_inverse.meshing.box import mesh_box
from adr_inverse.meshing.files import data_files, read_mesh
from adr_inverse.meshing.imported import velocity_from_mesh_file
from adr_inverse.meshing.joining import Joined
from adr_inverse.meshing.readers import Block, Piece
from adr_inverse.parallel import Team

SAMPLES = Path(__file__).parent / "mesh_files"
HEXAHEDRA = SAMPLES / "3d_hex_point.vtu"


def area(mesh, facets):
    spans = mesh.points[facets[:, 1:]] - mesh.points[facets[:, :1]]
    return np.sqrt(np.linalg.det(spans @ spans.transpose(0, 2, 1))).sum() / (mesh.dimension - 1)


def assert_box(mesh, **boundaries):
    """Cells that do not meet face to face would show as extra surface."""
    assert mesh.volumes().sum() == pytest.approx(2)
    assert area(mesh, mesh.exterior()[0]) == pytest.approx({2: 6, 3: 10}[mesh.dimension])
    exterior = set(map(frozenset, mesh.exterior()[0].tolist()))
    for name, size in boundaries.items():
        assert area(mesh, mesh.boundaries[name]) == pytest.approx(size)
        assert set(map(frozenset, mesh.boundaries[name].tolist())) <= exterior
    return mesh


def assert_flow(path, dimension, margin=0.0):
    """Values per cell say nothing about the last half cell, so they are compared `margin` from the walls."""
    box = np.array([[0, 0, 0], [2, 1, 1]])[:, :dimension] + [[margin], [-margin]]
    mesh = mesh_box(box, np.zeros((0, 2, dimension)), 0.15)
    expected = np.outer(1 + mesh.points[:, 1] + margin, np.eye(dimension)[0])
    np.testing.assert_allclose(velocity_from_mesh_file(mesh, path, None)[0], expected, atol=1e-6)


@pytest.mark.parametrize("path", sorted(SAMPLES.glob("*.vtu")), ids=lambda path: path.name)
def test_samples(path):
    assert_flow(path, assert_box(read_mesh(path), left=1).dimension, margin=0.25 * ("cell" in path.name))


def test_a_partitioned_gmsh_file_keeps_its_names():
    mesh = assert_box(read_mesh(SAMPLES / "g_part.msh"), inlet=1, outlet=1, **{"3": 4})
    assert mesh.volumes(mesh.regions["water body"]).sum() == pytest.approx(2)


@pytest.mark.mpi
@pytest.mark.parametrize("name", ["3d_hex_point.vtu", "3d_wedge_point.vtu"])
def test_a_solve_on_cut_cells_reaches_the_steady_flux(name):
    """Mixed across the duct, the outflow is the release over the discharge, 3 / 1.5."""
    case = Case(
        domain={"mesh": SAMPLES / name},
        flow={"kind": "file", "path": SAMPLES / name},
        transport={"diffusivity": 1e3},
        time={"end": 30, "steps": 4},
        sources={"leak": {"centre": [0.5, 0.5, 0.5], "truth": 3}},
        sensors={"path": np.array([[2, 0.4, 0.6]]), "times": [30]},
    )
    assert simulate(case).readings["value"].item() == pytest.approx(2, rel=1e-3)


def read_with_vtk(path):
    reader = xml.vtkXMLUnstructuredGridReader(file_name=str(path))
    reader.Update()
    return reader.GetOutput()


def write(writer, data, path):
    writer.SetFileName(str(path))
    writer.SetInputData(data)
    writer.Write()
    return path


def image(depth):
    grid = model.vtkImageData(dimensions=(9, 5, depth), spacing=(0.25, 0.25, 0.5))
    velocity = numpy_to_vtk(
        np.array([[1 + grid.GetPoint(at)[1], 0, 0] for at in range(45 * depth)]), deep=True
    )
    velocity.SetName("U")
    grid.GetPointData().AddArray(velocity)
    return grid


WRITERS = {
    "lz4.vtu": lambda: xml.vtkXMLUnstructuredGridWriter(compressor_type=2),
    "ascii.vtu": lambda: xml.vtkXMLUnstructuredGridWriter(data_mode=0),
    "binary.vtk": lambda: vtkDataSetWriter(file_type=2),
    "m.vtkhdf": vtkHDFWriter,
    "two.xmf": vtkXdmfWriter,
    "three.xmf": vtkXdmf3Writer,
}


@pytest.mark.parametrize("name", WRITERS)
def test_paraviews_formats(tmp_path, name):
    path = write(WRITERS[name](), read_with_vtk(SAMPLES / "3d_wedge_point.vtu"), tmp_path / name)
    assert_box(read_mesh(path))
    assert_flow(path, 3)
    path.write_bytes(path.read_bytes()[: int(0.9 * path.stat().st_size)])
    with pytest.raises(InputError, match=f"{name}: .*cut off"):
        assert_flow(path, 3)


@pytest.mark.parametrize("depth", [1, 3])
def test_regular_grids(tmp_path, depth):
    path = write(xml.vtkXMLImageDataWriter(), image(depth), tmp_path / "m.vti")
    assert_flow(path, assert_box(read_mesh(path)).dimension)


def test_polygons_beside_quadrilaterals(tmp_path):
    points = np.array([[0, 0, 0], [1, 0, 0], [2, 0, 0], [2, 1, 0], [1, 1, 0], [0, 1, 0], [0.8, 0.5, 0]])
    cells = [("polygon", [[0, 1, 6, 4, 5]]), ("triangle", [[1, 4, 6]]), ("quad", [[1, 2, 3, 4]])]
    meshio.write(tmp_path / "m.vtu", meshio.Mesh(points, cells, {"U": np.outer(1 + points[:, 1], [1, 0, 0])}))
    assert_box(read_mesh(tmp_path / "m.vtu"))
    assert_flow(tmp_path / "m.vtu", 2)


def test_polyhedra_serve_as_a_flow(tmp_path):
    polyhedra = vtkConvertToPolyhedra(input_data=read_with_vtk(HEXAHEDRA))
    polyhedra.Update()
    path = write(xml.vtkXMLUnstructuredGridWriter(), polyhedra.GetOutput(), tmp_path / "m.vtu")
    assert_flow(path, 3)
    with pytest.raises(InputError, match=r"m\.vtu: has polyhedra"):
        read_mesh(path)


def test_the_blocks_of_a_multiblock_file_are_named(tmp_path):
    inside, blocks = read_with_vtk(HEXAHEDRA), model.vtkMultiBlockDataSet()
    walls = vtkGeometryFilter(input_data=inside)
    walls.Update()
    for at, (name, data) in enumerate({"internal": inside, "walls": walls.GetOutput()}.items()):
        blocks.SetBlock(at, data)
        blocks.GetMetaData(at).Set(blocks.NAME(), name)
    path = write(xml.vtkXMLMultiBlockDataWriter(), blocks, tmp_path / "m.vtm")
    mesh = assert_box(read_mesh(path), walls=10)
    assert len(mesh.regions["internal"]) == len(mesh.cells)
    assert_flow(path, 3)
    data_files(path)[1].unlink()
    with pytest.raises(InputError, match=r"m_1\.vtp: no such file.*along with m\.vtm"):
        read_mesh(path)


@pytest.mark.mpi
@pytest.mark.parametrize(
    ("shape", "element"),
    [
        ("triangle", ("P", 2)),
        ("quadrilateral", ("P", 1)),
        ("tetrahedron", ("DG", 1)),
        ("hexahedron", ("P", 2)),
    ],
)
def test_dolfinx_writers(folder, shape, element):
    from dolfinx import fem, io
    from dolfinx import mesh as meshes
    from mpi4py import MPI

    comm, kind = MPI.COMM_WORLD, meshes.CellType[shape]
    dimension = meshes.cell_dim(kind)
    create = meshes.create_box if dimension == 3 else meshes.create_rectangle
    domain = create(comm, [[0] * dimension, [2, 1, 1][:dimension]], [4, 3, 2][:dimension], kind)
    domain.topology.create_connectivity(dimension - 1, dimension)

    def velocity(element):
        field = fem.Function(fem.functionspace(domain, (*element, (dimension,))), name="U")
        field.interpolate(lambda x: np.outer(np.eye(dimension)[0], 1 + x[1]))
        return field

    with io.VTKFile(comm, folder / "m.pvd", "w") as file:
        file.write_function(velocity(element))
    with io.XDMFFile(comm, folder / "m.xdmf", "w") as file:
        file.write_mesh(domain)
        for own, where in ((dimension - 1, lambda x: x[0] < 1e-9), (dimension, lambda x: x[0] < 0.6)):
            found = meshes.locate_entities(domain, own, where)
            tags = meshes.meshtags(domain, own, found, np.full(len(found), 7, dtype=np.int32))
            tags.name = f"tags{own}"
            file.write_meshtags(tags, domain.geometry)
        file.write_function(velocity(("P", 1)))
    comm.barrier()

    def read_back():
        assert_box(read_mesh(folder / "m.pvd"))
        mesh = assert_box(read_mesh(folder / "m.xdmf"), **{"7": 1})
        assert mesh.volumes(mesh.regions["7"]).sum() == pytest.approx(0.5)
        assert_flow(folder / "m.pvd", dimension)
        assert_flow(folder / "m.xdmf", dimension)

    Team().first(read_back)


def test_a_piece_is_found_above_a_linked_folder(tmp_path):
    (tmp_path / "run" / "lists").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "run" / "lists")
    (tmp_path / "run" / "m.vtu").write_bytes(HEXAHEDRA.read_bytes())
    (tmp_path / "link" / "m.pvd").write_text('<VTKFile><DataSet file="../m.vtu"/></VTKFile>')
    assert_box(read_mesh(tmp_path / "link" / "m.pvd"))


def test_a_series_of_steps_is_refused(tmp_path):
    entries = "".join(f'<DataSet timestep="{time}" file="{HEXAHEDRA}"/>' for time in (0, 1))
    (tmp_path / "m.pvd").write_text(
        f'<VTKFile type="Collection"><Collection>{entries}</Collection></VTKFile>'
    )
    with pytest.raises(InputError, match=r"m\.pvd: holds several.*3d_hex_point\.vtu"):
        read_mesh(tmp_path / "m.pvd")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("m.msh", {"MshFileVersion": 4.1, "Binary": 1}),
        ("m.msh", {"MshFileVersion": 4.1, "ElementOrder": 2}),
        ("m.msh", {"MshFileVersion": 2.2}),
        ("m.msh", {"MshFileVersion": 2.2, "Binary": 1, "PartitionCreateGhostCells": 1}),
        ("m.vtk", {}),
    ],
    ids=str,
)
def test_gmsh_mixes_hexahedra_wedges_pyramids_and_tetrahedra(tmp_path, name, options):
    path = tmp_path / name
    gmsh.initialize(readConfigFiles=False, interruptible=False)
    try:
        gmsh.option.setNumber("General.Terminal", 0)
        for key, value in {"MeshSizeMax": 0.3, "RecombinationAlgorithm": 0, **options}.items():
            gmsh.option.setNumber(f"Mesh.{key}", value)
        shapes = gmsh.model.occ
        base = shapes.addRectangle(0, 0, 0, 2, 1)
        top = shapes.extrude([(2, base)], 0, 0, 0.5, [2], recombine=True)[0]
        shapes.extrude([top], 0, 0, 0.5)
        shapes.synchronize()
        gmsh.model.mesh.setRecombine(2, base)
        inlet = gmsh.model.getEntitiesInBoundingBox(-0.1, -0.1, -0.1, 0.1, 1.1, 1.1, 2)
        gmsh.model.addPhysicalGroup(2, [tag for _, tag in inlet], 7)
        gmsh.model.addPhysicalGroup(3, [1], 1)
        gmsh.model.addPhysicalGroup(3, [2], 2)
        gmsh.model.mesh.generate(3)
        assert len(gmsh.model.mesh.getElementTypes(3)) == 4
        if options.get("MshFileVersion") == 2.2:  # the nodes then come in another order than their values
            gmsh.model.mesh.partition(2)
        gmsh.write(str(path))
        if name == "m.msh":
            nodes, points, _ = gmsh.model.mesh.getNodes()
            view, values = gmsh.view.add("U"), np.outer(1 + points[1::3], [1, 0, 0])
            gmsh.view.addModelData(view, 0, "", "NodeData", nodes, values)
            gmsh.view.write(view, str(tmp_path / "flow.msh"))
    finally:
        gmsh.finalize()
    mesh = assert_box(read_mesh(path), **{"7": 1})
    assert mesh.volumes(mesh.regions["1"]).sum() == pytest.approx(1)
    if name == "m.msh":
        assert_flow(tmp_path / "flow.msh", 3)


def test_a_field_that_numbers_the_cells_gives_way_to_their_groups(tmp_path):
    mesh = mesh_box(np.array([[0, 0], [2, 1]]), np.zeros((0, 2, 2)), 0.01)
    fields = {"cellID": [np.arange(len(mesh.cells))], "material": [1 + (mesh.centroids[:, 0] > 0.5)]}
    for count, region, size in ((1, "17", 0.5e-4), (2, "1", 0.5)):
        given = dict(itertools.islice(fields.items(), count))
        points = np.pad(mesh.points, ((0, 0), (0, 1)))
        meshio.write(tmp_path / "m.vtu", meshio.Mesh(points, [("triangle", mesh.cells)], cell_data=given))
        read = read_mesh(tmp_path / "m.vtu")
        assert read.volumes(read.regions[region]).sum() == pytest.approx(size)


def joined(points, dimension, *tables):
    points = np.pad(np.array(points, dtype=float), ((0, 0), (0, 3 - len(points[0]))))
    return Joined([Piece(points, [Block(dimension, np.array(table)) for table in tables], {})], "m", None)


def test_a_thin_wall_stays_shut():
    """Points 1 and 6 are the two sides of a wall from (1, 0) up to (1, 0.5)."""
    points = [[0, 0], [1, 0], [2, 0], [2, 1], [1, 0.5], [0, 1], [1, 0]]
    mesh = joined(points, 2, [[0, 1, 4, 5], [6, 2, 3, 4]], [[4, 3, 5]]).mesh()
    assert area(mesh, mesh.exterior()[0]) == pytest.approx(6 + 2 * 0.5)


def cracked_halves(ids):
    """A 4 × 2 grid of squares in a lower and an upper piece, with a wall from (2, 0) up through both."""
    pieces = []
    for row in (0, 1):
        points = np.array([[x, y, 0] for y in (row, row + 1) for x in (0, 1, 2, 2, 3, 4)], dtype=float)
        numbers = 6 * row + np.arange(12)
        quads = np.array([[at, at + 1, at + 7, at + 6] for at in (0, 1, 3, 4)])
        if row:  # the wall ends at the top
            quads[quads == 9] = 8
        pieces.append(Piece(points, [Block(2, quads)], {}, numbers if ids else None))
    return pieces


@pytest.mark.parametrize("ids", [True, False])
def test_a_thin_wall_through_a_seam_is_kept_or_refused(ids):
    joined = Joined(cracked_halves(ids), "m", None)
    if ids:
        mesh = joined.mesh()
        assert area(mesh, mesh.exterior()[0]) == pytest.approx(12 + 2 * 2)
    else:
        with pytest.raises(InputError, match=r"its parts touch at \(2, \d\).*thin wall"):
            joined.mesh()


def test_parts_that_touch_without_matching_are_refused():
    points = [[0, 0], [1, 0], [1, 1], [0, 1], [1, 0], [2, 0], [2, 1], [1, 1], [1, 0.5]]
    with pytest.raises(InputError, match=r"its parts touch at \(1, \d\)"):
        joined(points, 2, [[0, 1, 2, 3]], [[4, 5, 8], [8, 5, 6], [8, 6, 7]]).mesh()


def test_a_cell_listed_twice_gets_one_centre():
    """The base is nearly a triangle, so the cone from a corner would be flat."""
    points = [[x, y, z] for z in (0, 1) for x, y in ([0, 0], [1, 0], [2, 0.001], [1, 2])]
    mesh = joined(points, 3, [range(8)], [[1, 2, 3, 0, 5, 6, 7, 4]]).mesh()
    assert (len(mesh.points), mesh.volumes().sum()) == pytest.approx((9, 2), rel=1e-3)


def test_text_that_stops_after_a_digit_is_refused(tmp_path):
    path = write(vtkDataSetWriter(), read_with_vtk(HEXAHEDRA), tmp_path / "m.vtk")
    path.write_bytes(path.read_bytes()[: path.read_bytes().index(b"\nU 3") + 500].rstrip(b" .\n"))
    with pytest.raises(InputError, match=r"m\.vtk: .*cut off"):
        assert_flow(path, 3)


def test_a_cell_that_folds_over_is_refused():
    with pytest.raises(InputError, match=r"the cell at \(.*\) folds over itself"):
        joined([[0, 0], [2, 0], [0, 1], [1.5, 1]], 2, [[0, 1, 2, 3]]).mesh()


@given(st.integers(0, 2**32), st.sampled_from([0.0, 0.2]), st.sampled_from([1.0, 1e-3]))
def test_any_layered_grid_is_cut_face_to_face(seed, jitter, thickness):
    """Columns of hexahedra, wedges and collapsed hexahedra, numbered at random, over rolling ground."""
    rng = np.random.default_rng(seed)
    points = np.stack(np.meshgrid(*map(np.arange, (5.0, 4.0, 3.0)), indexing="ij"), axis=-1)
    points[1:-1, 1:-1, :, :2] += rng.uniform(-jitter, jitter, (3, 2, 1, 2))
    points[..., 2] = thickness * points[..., 2] + rng.uniform(-jitter, jitter, (5, 4, 1))
    number = rng.permutation(60).reshape(5, 4, 3)
    hexahedra, wedges = [], []
    for i, j in itertools.product(range(4), range(3)):
        ring, kind = (
            np.roll(number[[i, i + 1, i + 1, i], [j, j, j + 1, j + 1]], rng.integers(4), 0),
            rng.integers(3),
        )
        for outline in ([[0, 1, 2, 3]], [[0, 1, 2], [0, 2, 3]], [[0, 1, 2, 2], [0, 2, 3, 3]])[kind]:
            for k in range(2):
                (wedges if kind == 1 else hexahedra).append([*ring[outline, k], *ring[outline, k + 1]])
    listed = points.reshape(-1, 3)[np.argsort(number.ravel())]
    mesh = joined(listed, 3, *filter(len, (hexahedra, wedges))).mesh()
    assert mesh.volumes().sum() == pytest.approx(24 * thickness)
    assert len(mesh.exterior()[0]) == 2 * (2 * 12 + 2 * 14)
