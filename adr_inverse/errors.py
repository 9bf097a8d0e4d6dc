"""The failures that users are told about. Each is raised on every rank at once."""

import difflib
import os
from collections.abc import Iterable
from pathlib import Path


class InputError(ValueError):
    """Bad input. The message names the file, the key or row, and the remedy."""


class SolverError(RuntimeError):
    """A computation that did not reach its tolerance, or could not run."""


def not_installed(need: str) -> SolverError:
    """`need` is a sentence that says what needs which library."""
    return SolverError(
        f"{need} Create the conda environment from the project's environment.yml (`make env`)."
    )


def require_file(path: Path, largest: int, key: str, remedy: str) -> None:
    """Refuse what is not a plain file of at most `largest` bytes. `key` names it in the case."""
    if not os.path.isfile(path):
        raise InputError(f"{path}: no such file. Check {key}.")
    if path.stat().st_size > largest:
        raise InputError(f"{path}: this file may hold {largest >> 20:,} MB at most. {remedy}")


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest of the `known` names, or lists them."""
    names = {option.casefold(): option for option in known}
    nearest = difflib.get_close_matches(name.casefold(), list(names), n=1)
    if nearest:
        return f"Did you mean '{names[nearest[0]]}'?"
    listed = ", ".join(list(names.values())[:12]) + (", ..." if len(names) > 12 else "")
    return f"Use one of: {listed}." if names else "None is defined."
