"""The pieces of a mesh file as one mesh of simplices."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from ..arrays import Array
from ..case.qualifiers import fill_codes
from ..errors import InputError
from .mesh import Mesh, facet_keys
from .readers import TAG_THE_DOMAIN, Block, Piece
from .seams import weld
from .simplices import Cut, cut


class Joined:
    """`origin` names the file in messages. `simplices` may repeat, be flat or overlap; a `mesh` may not."""

    def __init__(self, pieces: list[Piece], origin: str, dimension: int | None) -> None:
        self.pieces, self.origin = pieces, origin
        self._starts = np.cumsum([0, *(len(piece.points) for piece in pieces)])
        blocks = [
            self._renumbered(block, start, stop)
            for piece, start, stop in zip(pieces, self._starts, self._starts[1:], strict=False)
            for block in piece.blocks
            if len(block.corners)
        ]
        self.dimension = max((block.dimension for block in blocks), default=0)
        self._cells = [block for block in blocks if block.dimension == self.dimension]
        self._facets = [block for block in blocks if block.dimension == self.dimension - 1]
        self._listed = np.concatenate([np.zeros((0, 3)), *(piece.points for piece in pieces)])
        self._check(dimension)
        self._vertex, self._points = self._vertices()
        self._cuts = [cut(self._vertex[block.corners], self.dimension, self._points) for block in self._cells]
        self._add_centres()
        simplices = np.concatenate([each.simplices for each in self._cuts])
        self.simplices = Mesh(
            self._lower[: self.dimension], self._points[:, : self.dimension].copy(), simplices
        )

    def _refuse(self, problem: str) -> InputError:
        return InputError(f"{self.origin}: {problem}")

    def _place(self, point: Array) -> str:
        return f"({', '.join(f'{x:.10g}' for x in point[: self.dimension])})"

    def _renumbered(self, block: Block, start: int, stop: int) -> Block:
        corners = block.corners.astype(np.int64) + start
        if corners.min() < start or corners.max() >= stop:
            raise self._refuse("a cell names a vertex that is not in the file. Export the mesh again.")
        return replace(block, corners=corners)

    def _check(self, wanted: int | None) -> None:
        found = self.dimension
        if not found or not np.isfinite(self._listed).all():
            raise self._refuse("has no cells, or a coordinate that is not finite. Export the mesh again.")
        if wanted not in (None, found):
            raise self._refuse(f"its cells are {found}D, but the case is {wanted}D. {TAG_THE_DOMAIN}")
        spread = np.ptp(self._listed, axis=0)
        if (spread[found:] > 1e-6 * spread.max()).any():
            place = "along the x axis" if found == 1 else "in a plane of constant z"
            raise self._refuse(f"its cells are {found}D, but do not lie {place}. {TAG_THE_DOMAIN}")

    def _vertices(self) -> tuple[Array, Array]:
        """Each listed point's vertex or −1, and the vertices' coordinates."""
        used = np.zeros(len(self._listed), dtype=bool)
        for block in self._cells:
            used[block.corners] = True
        self._lower = self._listed[used].min(0)
        points = self._listed - self._lower
        self._slack = Mesh(self._lower, points[used], np.zeros(0)).slack
        ids = np.concatenate(
            [np.full(len(piece.points), -1) if piece.ids is None else piece.ids for piece in self.pieces]
        )
        cells = [block.corners for block in self._cells]
        same, self._doubtful = weld(points, ids, cells, self.dimension, self._slack)
        kept = used & (same == np.arange(len(points)))
        return np.where(used, (np.cumsum(kept) - 1)[same], -1), points[kept]

    def _add_centres(self) -> None:
        """Make the new vertices that the cuts ask for: one for a cell, however often it is listed."""
        self._around = [
            self._vertex[block.corners[each.centred]]
            for block, each in zip(self._cells, self._cuts, strict=True)
        ]
        keys = np.concatenate([facet_keys(corners) for corners in self._around])
        _, self._distinct, number = np.unique(keys, return_index=True, return_inverse=True)
        count, start = len(self._points), 0
        for each in self._cuts:
            new = each.simplices >= count
            each.simplices[new] = count + number[start + each.simplices[new] - count]
            start += len(each.centred)
        self._points = self._with_centres(self._points)

    def _with_centres(self, values: Array) -> Array:
        """`values` at the file's vertices, followed by their means at the new ones."""
        means = np.concatenate([values[corners].mean(1) for corners in self._around])
        return np.concatenate([values, means[self._distinct]])

    def _facet_vertices(self, corners: Array) -> Array:
        """A boundary that has points of its own takes the vertices that lie on them."""
        vertices = self._vertex[corners]
        if (own := vertices < 0).any():
            distance, nearest = self._tree.query(self._listed[corners[own]] - self._lower)
            vertices[own] = np.where(distance <= self._slack, nearest, -1)
        return vertices

    @cached_property
    def _tree(self) -> Any:
        from scipy.spatial import KDTree

        return KDTree(self._points)

    def mesh(self) -> Mesh:
        """The mesh to solve on, with its named and numbered boundaries and regions."""
        if any(block.from_polyhedra for block in self._cells):
            raise self._refuse(
                "has polyhedra, which serve for a flow but not as the mesh. Use tetrahedra, hexahedra, "
                "wedges or pyramids."
            )
        if len(self._doubtful):
            raise self._refuse(
                f"its parts touch at {self._place(self._listed[self._doubtful[0]])}, but their cells do not "
                "match there, or a thin wall runs into their seam. Write the mesh as one piece; in Gmsh, "
                "apply BooleanFragments."
            )
        listed = self.simplices
        twisted = np.concatenate([np.isin(each.parent, each.twisted) for each in self._cuts])
        for faulty, fault in ((listed.flat(), "has no volume"), (twisted, "folds over itself")):
            if faulty.any():
                place = self._place(listed.centroids[faulty.argmax()] + listed.origin)
                raise self._refuse(f"the cell at {place} {fault}. Repair the mesh.")
        # A cell may be listed again for each group that it is in.
        _, first, inverse = np.unique(facet_keys(listed.cells), return_index=True, return_inverse=True)
        mesh = listed if len(first) == len(inverse) else replace(listed, cells=listed.cells[np.sort(first)])
        regions = _groups(self._cells, self._cuts, np.argsort(np.argsort(first))[inverse])
        cuts = [
            cut(self._facet_vertices(block.corners), block.dimension, self._points) for block in self._facets
        ]
        facets = np.concatenate(
            [np.zeros((0, self.dimension), dtype=int), *(each.simplices for each in cuts)]
        )
        _, first, inverse = np.unique(facet_keys(facets), return_index=True, return_inverse=True)
        boundaries = {name: facets[own] for name, own in _groups(self._facets, cuts, first[inverse]).items()}
        taken = set(map(str.casefold, boundaries))
        sides = {name: side for name, side in mesh.sides().items() if name not in taken}
        return replace(mesh, boundaries=boundaries | sides, regions=regions)

    def field_names(self, width: int) -> list[str]:
        """Those of scalars if `width` is one, or else of vectors."""
        fields = [block.fields for block in self._cells] + [piece.fields for piece in self.pieces]
        widths = (width, 3) if width == self.dimension else (width,)
        return list(
            dict.fromkeys(
                name
                for each in fields
                for name, values in each.items()
                if values.shape[1] in widths and not name.startswith(("gmsh:", "vtk"))
            )
        )

    def at_corners(self, name: str, width: int) -> Array:
        """A field at the corners of each of `simplices`, or NaN: (simplices, corners, width)."""
        if any(name in piece.fields for piece in self.pieces):
            return self.at_vertices(name, width)[self.simplices.cells]
        parts = [
            _active(block.fields.get(name, np.full((len(block.corners), width), np.nan)), width)[each.parent]
            for block, each in zip(self._cells, self._cuts, strict=True)
        ]
        return np.repeat(np.concatenate(parts)[:, None], self.dimension + 1, axis=1)

    def at_vertices(self, name: str, width: int) -> Array:
        """A field at each vertex of `simplices`, or NaN. One given per cell is averaged around the vertex."""
        at_points = any(name in piece.fields for piece in self.pieces)
        return self._with_centres((self._from_points if at_points else self._from_cells)(name, width))

    def _from_points(self, name: str, width: int) -> Array:
        values = np.full((self._vertex.max() + 1, width), np.nan)
        for piece, start in reversed(list(zip(self.pieces, self._starts, strict=False))):
            if name in piece.fields:
                vertex = self._vertex[start : start + len(piece.points)]
                values[vertex[vertex >= 0]] = _active(piece.fields[name], width)[vertex >= 0]
        return values

    def _from_cells(self, name: str, width: int) -> Array:
        sums = np.zeros((self._vertex.max() + 1, width + 1))
        for block, each in zip(self._cells, self._cuts, strict=True):
            if name in block.fields:
                values = np.column_stack([_active(block.fields[name], width), np.ones(len(block.corners))])
                values[np.isnan(values).any(1)] = 0
                volumes = replace(self.simplices, cells=each.simplices).volumes()
                weighted = values * np.bincount(each.parent, volumes, len(values))[:, None]
                np.add.at(sums, self._vertex[block.corners], weighted[:, None])
        with np.errstate(invalid="ignore"):
            return sums[:, :-1] / sums[:, -1:]


def _active(field: Array, width: int) -> Array:
    """With NaN for the fill codes of inactive cells."""
    values = field[:, :width].astype(float)
    return np.where(fill_codes(values, None) | np.isinf(values), np.nan, values)


def _groups(blocks: list[Block], cuts: list[Cut], numbers: Array) -> dict[str, Array]:
    """For each name and tag, the distinct `numbers` of its simplices. `numbers` runs through all blocks."""
    names: dict[str, int] = {}
    keys, start, size = [np.zeros(0, dtype=np.int64)], 0, len(numbers)
    for block, each in zip(blocks, cuts, strict=True):
        own = numbers[start : start + len(each.parent)]
        start += len(own)
        keys += [names.setdefault(name, len(names)) * size + own for name in block.names]
        if block.tags is not None:
            tags, which = np.unique(block.tags, return_inverse=True)
            labels = np.array([names.setdefault(str(tag), len(names)) for tag in tags.tolist()])
            keys.append(labels[which[each.parent]] * size + own)
    # One sort serves all groups, of which there may be as many as cells.
    ordered = np.sort(np.concatenate(keys))
    labels, members = np.divmod(ordered[np.diff(ordered, prepend=-1) > 0], size or 1)
    ends = np.searchsorted(labels, np.arange(len(names) + 1)).tolist()
    return {name: members[ends[at] : ends[at + 1]] for name, at in names.items()}
