"""What the user asked for: the case file and its tables, checked."""

from .schema import Case

__all__ = ["Case"]
