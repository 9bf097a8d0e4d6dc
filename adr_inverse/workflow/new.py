"""Start a case from a packaged example."""

import os
import shutil
from pathlib import Path
from typing import Any

from ..errors import InputError, suggest
from ..parallel import Team

EXAMPLES = Path(__file__).parent.parent / "examples"


def new(folder: str | os.PathLike[str], example: str = "stream", *, comm: Any = None) -> Path:
    """Copy a commented case and its tables into `folder`; return the case file. Nothing is overwritten."""
    names, target = sorted(path.parent.name for path in EXAMPLES.glob("*/case.toml")), Path(folder)
    if example.lower() not in names:
        raise InputError(f"There is no example '{example}'. {suggest(example, names)}")

    def copy() -> Path:
        files = [path for path in (EXAMPLES / example.lower()).iterdir() if path.is_file()]
        for path in files:
            if (target / path.name).exists():
                raise InputError(f"{target / path.name}: exists already. Choose an empty folder.")
        try:
            target.mkdir(parents=True, exist_ok=True)
            for path in files:
                shutil.copyfile(path, target / path.name)
        except OSError as error:
            raise InputError(
                f"{target}: cannot be written ({error.strerror}). Choose another folder."
            ) from None
        return target / "case.toml"

    return Team(comm).first(copy)
