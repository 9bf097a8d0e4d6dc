"""Fields on the mesh, for ParaView."""

from pathlib import Path
from xml.etree import ElementTree

import pandas as pd

from ..arrays import Array
from ..meshing.files import write_vtu
from ..meshing.mesh import Mesh
from ..results import Fields, Scene


def write_fields(folder: Path, scene: Scene, fields: Fields) -> None:
    """fields.pvd, which lists one .vtu for each time. Each of these holds the steady fields too."""
    folder.mkdir(exist_ok=True)
    root = ElementTree.Element("VTKFile", type="Collection", version="0.1")
    if scene.units:
        kinds = ("length", "time", "concentration", "speed")
        root.append(
            ElementTree.Comment(
                ", ".join(f"{kind} in {scene.units[kind]}" for kind in kinds).replace("--", "")
            )
        )
    collection = ElementTree.SubElement(root, "Collection")
    for index, time in enumerate(fields.times if len(fields.times) else [0.0]):
        name = f"fields-{index:04d}.vtu"
        now = {label: values[index] for label, values in fields.changing.items() if len(values)}
        _write(folder / name, scene.mesh, fields.steady | now)
        ElementTree.SubElement(collection, "DataSet", timestep=repr(float(time)), file=name)
    ElementTree.indent(root)
    ElementTree.ElementTree(root).write(folder / "fields.pvd", encoding="utf-8", xml_declaration=True)


def write_initial(folder: Path, mesh: Mesh, initial: pd.DataFrame, samples: Array | None) -> None:
    """initial.vtu: the initial state's posterior at the vertices. `samples` is (draws, unknowns)."""
    folder.mkdir(exist_ok=True)
    values = {name: initial[name].to_numpy() for name in ("mean", "sd", "prior_sd")}
    if samples is not None:
        values |= {f"sample_{number}": sample for number, sample in enumerate(samples, 1)}
    _write(folder / "initial.vtu", mesh, {name: field[: len(mesh.points)] for name, field in values.items()})


def _write(path: Path, mesh: Mesh, fields: dict[str, Array]) -> None:
    # meshio puts names into the XML as they are, and a field may be named after a user's source.
    escapes = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;"})
    write_vtu(path, mesh, {name.translate(escapes): values for name, values in fields.items()})
