"""The case's `[units]`, and factors between units as people write them."""

import contextlib
import functools
import itertools
import math
import re
import unicodedata
from typing import Any, Self

from pydantic import model_validator

from .fields import Positive, Section
from .headers import SIMPLE_UNIT

GAS_CONSTANT = 8.314462618  # J/(mol K)
_SPELLINGS = (
    ("−", "-"),
    (r"(?i)(?<=^[pnuμmk]g)(m?l|m3)$", r"/\1"),  # as mgL
    (r"(?i)(?<=^[pnuμmk]g)(?=m?l-1|m-3)", " "),
    (r"(?i)\s+(?:as\s+\w+|(?:since|after)\s+\D+)$", ""),
    (r"(?i)\b(?:ppmv?|parts per million|[uμ]mol[/ ]mol(?:-1)?)(?!\w)", "ppmv"),
    (r"(?i)\b(?:ppbv?|parts per billion|nmol[/ ]mol(?:-1)?)(?!\w)", "ppbv"),
    (r"(?i)^(?:vol ?%|% ?vol|%)$", "percent_by_volume"),
    (r"\bMg(?=\s*/\s*(?:[lL]|m\^?3))", "mg"),  # a spreadsheet's capital, and no tonne per litre
    (r"(?i)\bmt\b", "tonne"),
    (r"(?i)\b[ns]m\^?3", "normal_volume"),  # unknown on purpose, since its temperature is
    (r"(?i)^km?ph$|^kmh$", "km/h"),
    (r"^°\s*([CF])$", r"delta_deg\1"),
    (r"(?i)\bkts\b", "knot"),
    (r"(?i)^cfs$", "ft3/s"),
    (r"(?i)^cumecs?$", "m3/s"),
    (r"(?i)^gpm$", "gallon/min"),
    (r"(?i)^(?:us ?ft|ft ?us|us survey f(?:oo|ee)t)$", "survey_foot"),
    (r"(?i)\s+per\s+", "/"),
    (r"(?<=[^\W\d])(?:\^|\*\*)?(-?\d)\b", r"**\1"),
)


@functools.cache
def _registry() -> Any:
    import pint

    registry: Any = pint.UnitRegistry()
    registry.define("ppmv = [parts_per_million]")
    registry.define("ppbv = 1e-3 * ppmv")
    registry.define("percent_by_volume = 1e4 * ppmv")
    return registry


@functools.cache
def _readings(text: str) -> list[Any]:
    """What `text` may mean: the unit as it is written, then in small letters, and "ms" as a speed."""
    found, text = [], unicodedata.normalize("NFKC", text)
    for spelling in dict.fromkeys((text, text.lower(), re.sub(r"^ms(?:\^?[-−]1)?$", "m/s", text))):
        for pattern, plain in _SPELLINGS:
            spelling = re.sub(pattern, plain, spelling)
        # No other digits, since pint would work out a tower of powers.
        if 0 < len(spelling) < 80 and not re.search(r"\d", re.sub(r"(?<!\d)\*\*-?\d|^1/", "#", spelling)):
            with contextlib.suppress(Exception):  # its parser fails in many ways
                found.append(1 * _registry().parse_units(spelling))
    return found


def is_unit(text: str) -> bool:
    return bool(_readings(text))


def may_be_unit(text: str) -> bool:
    """Whether what a header adds in brackets may be a unit, and not a remark such as "left bank"."""
    marked = re.search(rf"[/%°]|-[13]|^(?!UTM)[A-Z]{{3,4}}$|(?i:\bpp[mbt]|\b{SIMPLE_UNIT}\b)", text)
    return bool(text and (marked or is_unit(text)))


def factor(given: str, wanted: str, gas: "Units | None" = None) -> float | None:
    """How many `wanted` units make one `given`, or None if they measure different things.

    With the molar mass of `gas`, moles and parts by volume convert to masses.
    """
    if given == wanted:
        return 1.0
    for top, bottom in itertools.product(_readings(given), _readings(wanted)):
        with contextlib.suppress(TypeError, ArithmeticError):
            ratio = top / bottom
            return _number(gas.by_mass(ratio) if gas else ratio)
    return None


def _number(ratio: Any) -> float:
    """Without the rounding of pint's chains of definitions, so that 1 mg/L is exactly 1 g/m³."""
    return float(f"{ratio.m_as('dimensionless'):.14g}")


class Units(Section):
    length: str = "m"
    time: str = "s"
    mass: str = "kg"
    concentration: str | None = None
    rate: str | None = None
    molar_mass: Positive | None = None
    temperature: Positive = 288.15
    pressure: Positive = 101325.0

    @model_validator(mode="after")
    def _known(self) -> Self:
        for key, usual in (("length", "m"), ("time", "s")):
            if not factor(text := getattr(self, key), usual):
                raise ValueError(f'`{key}` "{text:.40}" is no unit of {key}; write one such as "{usual}"')
        for key, usual in (("mass", "kg"), ("concentration", "mg/L"), ("rate", "kg/h")):
            if not is_unit(text := self.labels[key]):
                raise ValueError(
                    f'`{key}` "{text:.40}" is no unit that is known; write one such as "{usual}"'
                )
        if self.total_factor is None:
            raise ValueError(f'`rate` "{self.rate}" is not `mass` ({self.mass}) per time; change one of them')
        if not (150 < self.temperature < 1500 and 1e4 < self.pressure < 1e7):
            raise ValueError("give `temperature` in kelvin and `pressure` in pascals, as in 288 and 101325")
        return self

    @property
    def labels(self) -> dict[str, str]:
        """The unit of each kind of quantity. `exposure` is that of an inlet's total."""
        concentration = self.concentration or f"{self.mass}/{self.length}³"
        return {
            "length": self.length,
            "time": self.time,
            "mass": self.mass,
            "concentration": concentration,
            "rate": self.rate or f"{self.mass}/{self.time}",
            "exposure": f"{concentration}·{self.time}",
            "speed": f"{self.length}/{self.time}",
            "diffusivity": f"{self.length}²/{self.time}",
            "frequency": f"1/{self.time}",
            "area": f"{self.length}²",
            "discharge": f"{self.length}³/{self.time}",
        }

    @property
    def text(self) -> str:
        """All on which maps depend."""
        found = {key: self.labels[key] for key in ("length", "time", "concentration", "rate")}
        gas = {
            key: getattr(self, key) for key in ("molar_mass", "temperature", "pressure") if self.molar_mass
        }
        return ", ".join(f"{key} = {value}" for key, value in (found | gas).items())

    def by_mass(self, quantity: Any) -> Any:
        """With its parts per million as moles of an ideal gas, and its moles as grams."""
        if self.molar_mass is None:
            return quantity
        unit, density = _registry(), self.pressure / (GAS_CONSTANT * self.temperature)
        moles = 1e-6 * density * unit.mol / unit.m**3 / unit.ppmv
        quantity = quantity * moles ** quantity.dimensionality["[parts_per_million]"]
        return quantity * (self.molar_mass * unit.g / unit.mol) ** quantity.dimensionality["[substance]"]

    def _product(self, **powers: int) -> float | None:
        """The product of those kinds' units to their powers, if it is a pure number."""
        for units in itertools.product(*(_readings(self.labels[kind]) for kind in powers)):
            with contextlib.suppress(TypeError, ArithmeticError):
                return _number(self.by_mass(math.prod(map(pow, units, powers.values()))))
        return None

    @functools.cached_property
    def total_factor(self) -> float | None:
        """The mass that a rate of one releases in a time of one."""
        return self._product(rate=1, time=1, mass=-1)

    @property
    def mass_factor(self) -> float | None:
        """The mass in a volume of one at a concentration of one."""
        return self.load_factor and (self.total_factor or 1.0) / self.load_factor

    @functools.cached_property
    def load_factor(self) -> float | None:
        """The concentration that this mass gives a volume of one."""
        return self._product(rate=1, time=1, length=-3, concentration=-1)
