"""The files of VTK and ParaView, and those that DOLFINx and Gmsh write for them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from vtkmodules import vtkCommonCore as core
from vtkmodules import vtkCommonDataModel as model
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkFiltersCore import vtkAppendFilter

from ...arrays import Array, groups
from ...errors import InputError
from . import SEVERAL_STEPS, Block, Piece, tags_among

# By the numbers of VTK's cell types, the dimension and the places of the corners. Higher orders list
# their corners first.
_SHAPES = {
    kind: shape
    for shape, kinds in {
        (0, (0,)): [1, 2],
        (1, (0, 1)): [3, 21, 35, 68, 75],
        (2, (0, 1, 2)): [5, 22, 34, 69, 76],
        (2, (0, 1, 2, 3)): [9, 23, 28, 30, 70, 77],
        (2, (0, 1, 3, 2)): [model.VTK_PIXEL],
        (3, (0, 1, 2, 3)): [10, 24, 71, 78],
        (3, (0, 1, 2, 3, 4)): [14, 27, 37],
        (3, (0, 1, 2, 3, 4, 5)): [13, 26, 31, 32, 73, 80],
        (3, (0, 1, 2, 3, 4, 5, 6, 7)): [12, 25, 29, 33, 72, 79],
        (3, (0, 1, 3, 2, 4, 5, 7, 6)): [model.VTK_VOXEL],
    }.items()
    for kind in kinds
}
_LEFT_OUT = model.vtkDataSetAttributes.DUPLICATECELL | model.vtkDataSetAttributes.HIDDENCELL


def read_vtk(path: Path, with_fields: bool) -> list[Piece]:
    paths = [path]
    if path.suffix.lower() == ".pvd":  # ParaView's list of files, for which VTK has no reader
        entries = ElementTree.parse(path).findall(".//DataSet")
        if len({float(entry.get("timestep") or 0) for entry in entries}) > 1:
            raise InputError(f"{SEVERAL_STEPS} Or name one of its files, such as {entries[-1].get('file')}.")
        paths = [path.parent / entry.attrib["file"] for entry in entries]
    return [
        piece
        for file in paths
        for dataset, names in _leaves(_read(file), ())
        for piece in _pieces(dataset, names, with_fields)
    ]


def _read(path: Path) -> Any:
    if path.suffix.lower() == ".vtk":
        from vtkmodules.vtkIOLegacy import vtkDataSetReader

        reader = vtkDataSetReader(read_all_scalars=True, read_all_vectors=True, read_all_fields=True)
        # If the text stops right after a digit, VTK would take stale memory for the missing numbers.
        content = path.read_bytes() + b"\n"
        reader.SetBinaryInputString(content, len(content))
        reader.ReadFromInputStringOn()
    elif path.suffix.lower() == ".vtkhdf":
        from vtkmodules.vtkIOHDF import vtkHDFReader

        reader = vtkHDFReader()
    else:
        from vtkmodules.vtkIOXML import vtkXMLGenericDataObjectReader

        reader = vtkXMLGenericDataObjectReader()
    # VTK raises nothing. It logs an error, and hands back what it has read so far.
    log = core.vtkStringOutputWindow()
    core.vtkOutputWindow.SetInstance(log)
    reader.SetFileName(str(path))
    reader.Update()
    if errors := [entry for entry in log.GetOutput().split("\n\n") if _is_error(entry)]:
        raise ValueError(errors[0].strip().partition("\n")[2].split("): ", 1)[-1])
    if path.suffix.lower() == ".vtkhdf" and reader.GetNumberOfSteps() > 1:
        raise InputError(SEVERAL_STEPS)
    return reader.GetOutputDataObject(0)


def _is_error(entry: str) -> bool:
    return entry.lstrip().startswith(("ERROR", "Generic Warning")) or "Error reading" in entry


def _leaves(data: Any, names: tuple[str, ...]) -> Iterator[tuple[Any, tuple[str, ...]]]:
    """The data sets of a file, each with the names of the blocks that it lies in."""
    if isinstance(data, model.vtkDataObjectTree):
        children = data.NewTreeIterator()
        children.VisitOnlyLeavesOff()
        children.TraverseSubTreeOff()
        children.InitTraversal()
        while not children.IsDoneWithTraversal():
            name = children.HasCurrentMetaData() and children.GetCurrentMetaData().Get(data.NAME())
            yield from _leaves(children.GetCurrentDataObject(), (*names, name) if name else names)
            children.GoToNextItem()
    elif data.GetNumberOfCells():
        yield data, names


def _filtered(algorithm: Any, data: Any) -> Any:
    algorithm.SetInputData(data)
    algorithm.Update()
    return algorithm.GetOutput()


def _pieces(dataset: Any, names: tuple[str, ...], with_fields: bool) -> Iterator[Piece]:
    if not isinstance(dataset, model.vtkUnstructuredGrid):
        dataset = _filtered(
            vtkAppendFilter(output_points_precision=vtkAppendFilter.DOUBLE_PRECISION), dataset
        )
    yield _piece(dataset, names, with_fields)
    if others := set(vtk_to_numpy(dataset.GetDistinctCellTypesArray()).tolist()) - {0, *_SHAPES}:
        from vtkmodules.vtkFiltersExtraction import vtkExtractCellsByType
        from vtkmodules.vtkFiltersGeneral import vtkDataSetTriangleFilter

        extract = vtkExtractCellsByType()
        for kind in others:  # polylines, polygons and polyhedra
            extract.AddCellType(kind)
        cut = _filtered(vtkDataSetTriangleFilter(), _filtered(extract, dataset))
        yield _piece(cut, names, with_fields, was_cut=True)


def _piece(grid: Any, names: tuple[str, ...], with_fields: bool, was_cut: bool = False) -> Piece:
    cells, fields = grid.GetCells(), _arrays(grid.GetCellData())
    offsets, listed = vtk_to_numpy(cells.GetOffsetsArray()), vtk_to_numpy(cells.GetConnectivityArray())
    kinds, tags, blocks = vtk_to_numpy(grid.GetCellTypes()), tags_among(fields), []
    if "vtkGhostType" in fields:
        kinds = np.where(fields["vtkGhostType"][:, 0].astype(int) & _LEFT_OUT, 0, kinds)
    for kind, rows in groups(kinds).items():
        if kind in _SHAPES:
            dimension, places = _SHAPES[kind]
            if (np.diff(offsets)[rows] < len(places)).any():
                raise ValueError("a cell has too few points")
            blocks.append(
                Block(
                    dimension,
                    listed[offsets[rows, None] + places],
                    {name: values[rows] for name, values in fields.items() if with_fields},
                    names,
                    None if tags is None else tags[rows],
                    from_polyhedra=was_cut and dimension == 3,
                )
            )
    points = np.array(vtk_to_numpy(grid.GetPoints().GetData()), dtype=float)
    data = grid.GetPointData()
    ids = data.GetGlobalIds() or data.GetArray("vtkOriginalPointIds")
    return Piece(
        points, blocks, _arrays(data) if with_fields else {}, np.array(vtk_to_numpy(ids)) if ids else None
    )


def _arrays(data: Any) -> dict[str, Array]:
    """Copies of the numeric fields with up to three components."""
    arrays = (data.GetArray(index) for index in range(data.GetNumberOfArrays()))
    return {
        array.GetName() or "": np.array(vtk_to_numpy(array)).reshape(-1, array.GetNumberOfComponents())
        for array in arrays
        if array and array.GetNumberOfComponents() <= 3 and array.GetDataType() != core.VTK_BIT
    }
