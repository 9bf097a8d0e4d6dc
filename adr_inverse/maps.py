"""The boundary between the PDE and the inference: plain arrays, and their file format."""

import math
import os
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .arrays import Array, Factored
from .errors import InputError
from .views import Receptors

FORMAT_VERSION = 2
LARGEST_DENSE_MAP = 25_000_000  # entries
_PER_READING = ("source_map", "offset", "background", "level", "error_factor")
ACCOUNTS = ("released", "stored", "decayed", "gone_out")  # of the mass budget, in the order of its columns
VARIANTS = {
    "slower": (math.exp(-0.15), 1.0),
    "faster": (math.exp(0.15), 1.0),
    "narrower": (1.0, 0.5),
    "wider": (1.0, 2.0),
    "finer": (1.0, 1.0),
}
"""Each variant's factors on the whole operator and on its dispersion. `finer` has one degree more."""


@dataclass(frozen=True)
class Maps:
    """readings = source_map @ histories + offset + initial_map @ initial state + background · its level.

    `source_map` is (readings, sources × nodes), source by source; `sensor`, `time` and `window` label its
    rows. `level` holds the readings of an initial state of one, and `error_factor` those of the initial
    state's prior fluctuation, per unit of its sd; `error_shape` records the prior that this assumed.
    `initial_map` acts on values at `points`.

    `variants` hold [source_map, offset, level] for the `VARIANTS` of the model. For each source, `interior`
    is 1 if its history is a rate, 0 if it is an inlet's concentration and NaN if that is not known; `typical`
    is the concentration that a history of one would cause in a well-mixed domain. `units` are those of the
    case that the maps were made from, if it stated any. `receptors` are those of the sources that roam, and
    are not saved.
    """

    source_map: Array
    sensor: Array
    time: Array
    nodes: Array
    sources: tuple[str, ...] = ("source",)
    offset: Any = 0.0
    window: Any = 0.0
    background: Any = 1.0
    level: Array | None = None
    error_factor: Array | None = None
    error_shape: str = ""
    initial_map: list[Factored] = field(default_factory=list)
    points: Array | None = None
    variants: dict[str, Array] = field(default_factory=dict)
    interior: Any = math.nan
    typical: Any = 0.0
    units: str = ""
    receptors: dict[str, Receptors] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if hasattr(self.source_map, "toarray"):
            object.__setattr__(self, "source_map", self.source_map.toarray())
        count = len(self.source_map)
        try:
            tidy = {
                name: np.broadcast_to(np.asarray(getattr(self, name), dtype=float), count)
                for name in ("time", "offset", "window", "background")
            }
            tidy |= {"sensor": np.broadcast_to(np.asarray(self.sensor, dtype=str), count)}
        except ValueError:
            raise InputError(
                f"maps: sensor, time, offset and window need one entry for each of the {count} rows."
            ) from None
        tidy |= {
            name: np.asarray(getattr(self, name), dtype=float)
            for name in ("source_map", "nodes", "level", "error_factor")
            if getattr(self, name) is not None
        }
        for name, value in {**tidy, "sources": tuple(map(str, np.ravel(self.sources)))}.items():
            object.__setattr__(self, name, value)
        if (
            self.source_map.shape != (count, len(self.sources) * len(self.nodes))
            or len(self.nodes) < 2
            or not (np.diff(self.nodes) > 0).all()
        ):
            raise InputError(
                "maps: source_map needs one column per source and node, and the nodes must increase."
            )
        for name in ("interior", "typical"):
            object.__setattr__(self, name, np.broadcast_to(getattr(self, name), len(self.sources)))
        for name, variant in self.variants.items():
            shape = (count, self.source_map.shape[1] + 2)
            if name not in VARIANTS or variant.shape != shape or not np.isfinite(variant).all():
                raise InputError(f"maps: the variant '{name}' is malformed. Export them again.")
        for name in (*_PER_READING, "time", "window"):
            if (value := getattr(self, name)) is not None and (
                len(value) != count or not np.isfinite(value).all()
            ):
                raise InputError(f"maps: {name} needs finite numbers, in one row per reading.")

    def combined(self, weights: Any, like: Array) -> "Maps":
        """The maps of `weights @ readings`, labelled as the rows `like`."""
        mixed = {name: weights @ value for name in _PER_READING if (value := getattr(self, name)) is not None}
        everything = np.arange(len(like))
        blocks = [
            Factored(everything, weights[:, block.rows] @ block.coefficients, block.basis)
            for block in self.initial_map
        ]
        return replace(
            self,
            **mixed,
            sensor=self.sensor[like],
            time=self.time[like],
            window=self.window[like],
            initial_map=blocks,
            variants={name: weights @ variant for name, variant in self.variants.items()},
        )

    def change(self, variant: str) -> Array | None:
        """What that variant adds to [source_map, offset], if it is at hand."""
        found = self.variants.get(variant)
        return None if found is None else found[:, :-1] - np.column_stack([self.source_map, self.offset])

    def changed_by(self, change: Array) -> "Maps":
        """With that added to [source_map, offset], in each variant too."""
        variants = {name: own + np.pad(change, ((0, 0), (0, 1))) for name, own in self.variants.items()}
        source_map, offset = self.source_map + change[:, :-1], self.offset + change[:, -1]
        return replace(self, source_map=source_map, offset=offset, variants=variants)

    def take(self, rows: Array) -> "Maps":
        import scipy.sparse as sparse

        return self.combined(sparse.eye_array(len(self.time), format="csr")[rows], rows)

    def dense_initial_map(self) -> Array:
        dense = np.zeros((len(self.time), self.initial_map[0].basis.shape[1]))
        for block in self.initial_map:
            dense[block.rows] += block.coefficients @ block.basis
        return dense

    def save(self, path: str | os.PathLike[str]) -> None:
        arrays: dict[str, Any] = {
            name: value for name, value in vars(self).items() if not isinstance(value, list | dict | None)
        }
        arrays |= {f"variant/{name}": variant for name, variant in self.variants.items()}
        if self.initial_map and len(self.time) * self.initial_map[0].basis.shape[1] <= LARGEST_DENSE_MAP:
            arrays["initial_map"] = self.dense_initial_map()
        else:
            arrays |= pack("initial_map", self.initial_map)
        with open(path, "wb") as file:
            np.savez(file, format_version=FORMAT_VERSION, **arrays)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Maps":
        try:
            with open(path, "rb") as file, np.load(file) as stored:
                arrays = dict(stored)
        except Exception as error:  # a damaged archive fails in many ways
            raise InputError(f"{path}: not readable as saved maps ({error}). Export them again.") from None
        try:
            return cls._from_arrays(arrays)
        except (ValueError, TypeError, KeyError, IndexError) as error:
            problem = (
                error if isinstance(error, InputError) else f"has a malformed array ({error}). Correct it."
            )
            raise InputError(f"{path}: {problem}") from None

    @classmethod
    def _from_arrays(cls, arrays: dict[str, Array]) -> "Maps":
        if arrays.get("format_version", FORMAT_VERSION) > FORMAT_VERSION:
            raise InputError("was written by a later release. Upgrade adr_inverse.")
        if missing := {"source_map", "sensor", "time", "nodes"} - set(arrays):
            raise InputError(f"lacks the array {min(missing)}. Export the maps again.")
        blocks = unpack("initial_map", arrays)
        if "initial_map" in arrays:
            dense = arrays["initial_map"]
            blocks = [
                Factored(
                    np.arange(len(dense)),
                    *(
                        (np.eye(len(dense)), dense)
                        if len(dense) <= dense.shape[1]
                        else (dense, np.eye(dense.shape[1]))
                    ),
                )
            ]
        known: dict[str, Any] = {
            name: value for name, value in arrays.items() if name in cls.__dataclass_fields__
        }
        known |= {
            "initial_map": blocks,
            **{name: str(arrays.get(name, "")) for name in ("error_shape", "units")},
        }
        known["variants"] = {name: arrays[key] for name in VARIANTS if (key := f"variant/{name}") in arrays}
        return cls(**known)


def pack(name: str, blocks: list[Factored]) -> dict[str, Array]:
    return {
        f"{name}/{index}/{part}": value
        for index, block in enumerate(blocks)
        for part, value in vars(block).items()
    }


def unpack(name: str, arrays: dict[str, Array]) -> list[Factored]:
    count = sum(key.startswith(f"{name}/") for key in arrays) // 3
    return [
        Factored(*(arrays[f"{name}/{index}/{part}"] for part in ("rows", "coefficients", "basis")))
        for index in range(count)
    ]
