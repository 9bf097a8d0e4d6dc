"""Turn a failed validation into one sentence that names the key and the remedy."""

import typing
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel, ValidationError

from ..errors import suggest
from .fields import Mapped


def explain(error: ValidationError, root: type[BaseModel]) -> str:
    # A misspelt key also shows as a missing one, and the spelling is the cause.
    problem = min(error.errors(), key=lambda item: item["type"] != "extra_forbidden")
    path = [part for part in problem["loc"] if not str(part).startswith("=")]
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).lstrip(".")
    if problem["type"] == "extra_forbidden":
        known = (
            list(Mapped.model_fields) if problem["loc"][-2:-1] == ("=mapped",) else _keys_at(root, path[:-1])
        )
        return f"unknown key '{key}'. {suggest(str(path[-1]), known)}"
    if problem["type"] == "missing":
        return f"{key} is missing. Add it."
    if problem["type"] in ("model_type", "dict_type"):
        return f"{key} must be a table of keys, not {problem['input']!r:.60}."
    text = problem["msg"].removeprefix("Value error, ").replace("Input should", "should")
    shown = "" if isinstance(problem["input"], dict) else f" (got {problem['input']!r:.60})"
    return f"{key}: {text}{shown}." if key else f"{text}."


def _keys_at(model: type[BaseModel], path: list[Any]) -> list[str]:
    named = False
    for part in path:
        if named:  # the user's own name for a source or a boundary
            named = False
        elif part in model.model_fields:
            annotation = model.model_fields[part].annotation
            named = typing.get_origin(annotation) is dict
            model = next(_models_in(annotation), model)
    return [key for key in model.model_fields if key not in ("file", "positive")]


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from _models_in(argument)
