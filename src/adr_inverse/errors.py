"""The failures that users are told about. Each is raised on every rank at once."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Bad input. The message names the file, the key or row, and the remedy."""


class SolverError(RuntimeError):
    """A computation that did not reach its tolerance, or could not run."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest of the `known` names, or lists them."""
    names = {option.casefold(): option for option in known}
    nearest = difflib.get_close_matches(name.casefold(), list(names), n=1)
    if nearest:
        return f"Did you mean '{names[nearest[0]]}'?"
    listed = ", ".join(list(names.values())[:12]) + (", ..." if len(names) > 12 else "")
    return f"Use one of: {listed}." if names else "None is defined."
