"""Read the file that the argument names, and pickle its pieces, or the error, to standard output."""

import os
import pickle
import sys
from pathlib import Path

from ...errors import InputError, not_installed
from . import XDMF, Piece


def read(path: Path, with_fields: bool) -> list[Piece]:
    if path.suffix.lower() == ".msh":
        from .msh import read_msh

        return [read_msh(path, with_fields)]
    if path.suffix.lower() in XDMF:
        from .xdmf import read_xdmf

        return [read_xdmf(path)]
    from .vtk import read_vtk

    return read_vtk(path, with_fields)


def main(path: Path, with_fields: bool) -> None:
    with os.fdopen(os.dup(1), "wb") as pipe:
        os.dup2(2, 1)  # the libraries print
        outcome: list[Piece] | Exception
        try:
            outcome = read(path, with_fields)
        except InputError as error:
            outcome = InputError(f"{path}: {error}")
        except ImportError as error:
            outcome = not_installed(f"Reading {path} needs a library that is missing ({error}).")
        except Exception as error:  # the libraries fail in many ways on a damaged file
            outcome = RuntimeError(str(error))
        pickle.dump(outcome, pipe, pickle.HIGHEST_PROTOCOL)


if __name__ == "__main__":
    main(Path(sys.argv[1]), "--fields" in sys.argv[2:])
