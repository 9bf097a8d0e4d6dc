"""Observations that model error cannot reach: projection and sensor placement, on plain matrices."""

from .placement import CRITERIA, Placement, place, score
from .projection import Projection, error_from_basis, error_from_samples, project

__all__ = [
    "CRITERIA",
    "Placement",
    "Projection",
    "error_from_basis",
    "error_from_samples",
    "place",
    "project",
    "score",
]
