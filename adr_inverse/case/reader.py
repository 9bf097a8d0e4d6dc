"""What all of one case's tables share: its units, its clock, and the findings on them."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..errors import InputError, suggest
from . import units
from .clock import Clock
from .extraction import find_table
from .headers import Header, fold
from .plane import Plane
from .schema import Case
from .sheets import sheet_of_frame, sheets_of_file
from .tables import Table

MOST_LISTED = 12


def listed(items: Iterable[Any], form: str = "'{}'") -> str:
    """The first few, and how many more there are."""
    texts = [form.format(item) for item in items]
    return ", ".join(texts[:MOST_LISTED]) + f" and {len(texts) - MOST_LISTED:,} more" * (
        len(texts) > MOST_LISTED
    )


@dataclass
class Reader:
    """`named` holds, for each kind of quantity whose unit the case leaves open, the first unit that a table
    named, and that table."""

    case: Case
    clock: Clock
    plane: Plane | None = None
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    named: dict[str, tuple[str, str]] = field(default_factory=dict)
    tables: list[Table] = field(default_factory=list)

    def table(
        self,
        given: Any,
        key: str,
        required: Sequence[str],
        sheet: str | None = None,
        names: Collection[str] = (),
        ignore: Collection[str] = (),
    ) -> Table:
        """A file, data frame or dict with the `required` roles. `key` names it in the case."""
        source = self.case.resolve(given)
        if isinstance(source, Path):
            origin, sheets = str(source), sheets_of_file(source, key)
        else:
            origin, sheets = key, [sheet_of_frame(source, key, list(required))]
        if sheet is not None and sheets and sheets[0].name:
            hint = suggest(sheet, [each.name for each in sheets])
            if not (sheets := [each for each in sheets if fold(each.name) == fold(sheet)]):
                raise InputError(f"{origin}: has no sheet '{sheet}'. {hint}")
        self.tables.append(find_table(origin, sheets, required, names, ignore))
        return self.tables[-1]

    def unread(self, table: Table) -> list[Header]:
        """The columns that nothing has read yet, and that the case does not set aside."""
        return [header for header in table.unused if not any(map(header.names, self.case.readings.ignore))]

    def warn(self, table: Table, text: str) -> None:
        self.warnings.append(f"{Path(table.origin).name}: {text}")

    def note(self, table: Table, text: str) -> None:
        self.notes.append(f"{Path(table.origin).name}: {text}")

    def findings(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The warnings, and the notes, which end with every column that was not used."""
        for table in self.tables:
            # One file may serve several keys.
            used = set().union(*(other.used for other in self.tables if other.origin == table.origin))
            if unused := [each.text for each in table.unused if each.text not in used]:
                self.note(table, f"columns that are ignored: {listed(unused)}.")
        return tuple(dict.fromkeys(self.warnings)), tuple(dict.fromkeys(self.notes))

    def factors(self, table: Table, kind: str, found: dict[str, Header]) -> dict[str, float]:
        """To the case's unit of that `kind`, from each unit that was `found` in some column."""
        case, stated = self.case, self.case.units
        wanted = stated.labels[kind] if stated else "s" if kind == "time" and self.clock.epoch else None
        if wanted is None:
            return self._agreed(table, kind, found)
        factors = {unit: units.factor(unit, wanted, stated) for unit in found}
        for unit in (unit for unit, factor in factors.items() if factor is None):
            gas = "pp" in (unit + wanted).lower() and not (case.units and case.units.molar_mass)
            remedy = (
                "For a gas, give units.molar_mass; in water, write mg/L or ug/L." if gas else "Correct one."
            )
            raise InputError(
                f"{table.origin}: the column '{found[unit].text}' is in {unit!r:.40}, which cannot be "
                f"converted to the case's {wanted}. {remedy}"
            )
        return {unit: factor or 1.0 for unit, factor in factors.items()}

    def _agreed(self, table: Table, kind: str, found: dict[str, Header]) -> dict[str, float]:
        """With no [units], numbers stay as they are, so the tables must name one unit for each kind. Readings
        alone may be brought to the largest of theirs, if no number in the case is in either."""
        before, origin = self.named.get(kind, ("", ""))
        distinct = [unit for unit in dict.fromkeys([before, *found]) if unit]
        if len(distinct) < 2 or not any(map(units.is_unit, distinct)):
            self.named.setdefault(kind, (distinct[0], table.origin)) if distinct else None
            return dict.fromkeys(found, 1.0)
        sizes = {unit: units.factor(unit, distinct[0]) or 0.0 for unit in distinct}
        wanted = before or max(sizes, key=lambda unit: sizes[unit])
        if other := next((unit for unit in distinct if sizes[unit] != sizes[wanted]), None):
            if kind != "concentration" or not all(sizes.values()) or self.case.states_amounts:
                elsewhere = f"'{found[wanted].text}'" if wanted in found else origin
                raise InputError(
                    f"{table.origin}: the column '{found[other].text}' has {other!r:.40} where {elsewhere} "
                    f"has {wanted!r:.40}. Add [units] to the case, to say which its numbers are in."
                )
            self.warn(
                table, f"its units differ, so all readings were converted to {wanted}. [units] can choose."
            )
        self.named.setdefault(kind, (wanted, table.origin))
        return {unit: sizes[unit] / sizes[wanted] for unit in found}
