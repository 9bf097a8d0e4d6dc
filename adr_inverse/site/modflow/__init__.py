"""A MODFLOW 6 flow model that has been run, as a mesh and the water in it."""

from .aquifer import Aquifer, read_aquifer

__all__ = ["Aquifer", "read_aquifer"]
