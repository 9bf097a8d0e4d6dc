"""A case with its mesh and tables read, and checked against each other before any long work."""

from .build import prepare
from .site import Site

__all__ = ["Site", "prepare"]
