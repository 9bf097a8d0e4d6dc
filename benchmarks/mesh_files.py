"""Time the reading of mesh files, with and without a field that numbers the cells."""

import tempfile
from pathlib import Path

import meshio
import numpy as np
from measure import python, row, table

from adr_inverse.meshing.box import mesh_box

READ = """
import pathlib, time
from adr_inverse.meshing.files import read_mesh
start = time.perf_counter()
read_mesh(pathlib.Path(argv[0]))
print(time.perf_counter() - start)
"""


def seconds(path: Path) -> float:
    return min(float(python(READ, path).last_line) for _ in range(3))


table("Seconds to read a mesh", ["Triangles", ".msh", ".vtu", ".vtu with cellID", "Ratio"])
with tempfile.TemporaryDirectory() as name:
    for count in (4_000, 40_000, 400_000):
        mesh, folder = mesh_box(np.array([[0, 0], [2, 1]]), np.zeros((0, 2, 2)), 2 / count**0.5), Path(name)
        parts = np.pad(mesh.points, ((0, 0), (0, 1))), [("triangle", mesh.cells)]
        meshio.Mesh(*parts).write(folder / "plain.msh", "gmsh")
        meshio.Mesh(*parts).write(folder / "plain.vtu")
        meshio.Mesh(*parts, cell_data={"cellID": [np.arange(len(mesh.cells))]}).write(folder / "numbered.vtu")
        times = [seconds(folder / file) for file in ("plain.msh", "plain.vtu", "numbered.vtu")]
        row(f"{len(mesh.cells):,}", *times, times[2] / times[1])
