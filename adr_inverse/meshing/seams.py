"""Join the parts of a mesh that a file holds on separate points, as after a parallel run."""

import numpy as np

from ..arrays import Array
from .mesh import facet_keys
from .simplices import faces_of


def weld(points: Array, ids: Array, cells: list[Array], dimension: int, slack: float) -> tuple[Array, Array]:
    """For each point, the first one that is the same vertex; and the points where that is in doubt.

    Coincident points are one vertex if the file gives them one of its `ids` (−1 for none), or if they lie on
    a face shared by two parts that are otherwise apart. Within one part they are the sides of a thin wall.
    """
    count = len(points)
    used = np.flatnonzero(np.bincount(np.concatenate([table.ravel() for table in cells]), minlength=count))
    if not np.ptp(components(count, cells)[used]):
        return np.arange(count), used[:0]
    from scipy.spatial import KDTree

    pairs = used[KDTree(points[used]).query_pairs(slack, output_type="ndarray")]
    first, second = pairs.T
    links = [pairs[(ids[first] == ids[second]) & (ids[first] >= 0)]]
    part, stated = components(count, cells + links), components(count, links)
    links += _across_faces(cells, dimension, components(count, [pairs]), part)
    vertex = components(count, links)
    joined, apart = vertex[first] == vertex[second], part[first] != part[second]
    # Parts that touch but stay apart do not match there. A wall that closes was taken for a seam.
    doubtful = np.where(apart, ~joined, joined & (stated[first] != stated[second]))
    return np.unique(vertex, return_index=True)[1][vertex], first[doubtful]


def _across_faces(cells: list[Array], dimension: int, place: Array, part: Array) -> list[Array]:
    """Pairs of points on faces that coincide, and belong to different parts. `place` labels coincidence."""
    is_shared, by_size = np.bincount(place)[place] > 1, dict[int, list[Array]]()
    for table in cells:
        for corners in faces_of(dimension, table.shape[1]):
            faces = table[:, corners]
            by_size.setdefault(len(corners), []).append(faces[is_shared[faces].all(1)])
    links = []
    for faces in map(np.concatenate, by_size.values()):
        faces = np.take_along_axis(faces, place[faces].argsort(1), axis=1)
        _, first, same = np.unique(facet_keys(place[faces]), return_index=True, return_inverse=True)
        twins = np.stack([faces, faces[first[same]]], axis=-1)
        links.append(twins[part[twins[:, 0, 0]] != part[twins[:, 0, 1]]].reshape(-1, 2))
    return links


def components(count: int, tables: list[Array]) -> Array:
    """A label for each of `count` points, which those in one row of any table share."""
    import scipy.sparse as sparse

    starts = np.concatenate([np.repeat(table[:, 0], table.shape[1] - 1) for table in tables])
    ends = np.concatenate([table[:, 1:].ravel() for table in tables])
    links = sparse.coo_array((np.ones(len(starts), dtype=bool), (starts, ends)), shape=(count, count))
    return sparse.csgraph.connected_components(links, directed=False)[1]
