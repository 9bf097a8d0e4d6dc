"""A mesh that meshio has read, as a piece."""

from typing import Any

import numpy as np

from ...arrays import Array, groups
from ...errors import InputError
from . import Block, Piece, tags_among

_CORNERS = {
    "vertex": 1,
    "line": 2,
    "triangle": 3,
    "quad": 4,
    "tetra": 4,
    "pyramid": 5,
    "wedge": 6,
    "hexahedron": 8,
}


def piece_of(source: Any) -> Piece:
    fields = {
        name: np.concatenate([_columns(part) for part in parts])
        for name, parts in source.cell_data.items()
        if sum(map(len, parts)) == sum(map(len, source.cells))
    }
    tags, blocks, start = tags_among(fields), [], 0
    named: dict[Any, str] = {
        tuple(map(int, entry)): name for name, entry in source.field_data.items() if len(entry) == 2
    }
    for block in source.cells:
        if (count := _CORNERS.get(block.type.rstrip("0123456789"))) is None:
            raise InputError(f"has cells of the type {block.type}, which is not read. Save it as .vtu.")
        rows = np.arange(start, start + len(block))
        for tag, cells in (
            groups(tags[rows]).items() if named and tags is not None else [(None, rows - start)]
        ):
            name = named.get((tag, block.dim))
            blocks.append(
                Block(
                    block.dim,
                    block.data[cells, :count],
                    {key: values[rows[cells]] for key, values in fields.items()},
                    names=(name,) if name else (),
                    tags=None if name or tags is None else tags[rows[cells]],
                )
            )
        start += len(block)
    points = np.pad(source.points, ((0, 0), (0, 3 - source.points.shape[1])))
    return Piece(points, blocks, {name: _columns(values) for name, values in source.point_data.items()})


def _columns(values: Array) -> Array:
    return values.reshape(len(values), -1)
