"""Read one table, without a mesh."""

import numpy as np

from adr_inverse import Case
from adr_inverse.case.clock import Clock
from adr_inverse.case.reader import Reader
from adr_inverse.case.readings import read_readings

NUMBERS = {"end": 10}
DATES = {"start": "2024-05-17T08:00:00", "end": "2024-05-19T08:00:00"}


def reader_of(time=NUMBERS, **tables):
    case = Case(time=time, **tables)
    return Reader(case, Clock.of(case.time, case.units))


def read(source, time=NUMBERS, names=("A", "B"), units=None, sensors=None, **keys):
    reader = reader_of(time, units=units, sensors=sensors or {}, readings={"path": source, **keys})
    return read_readings(reader, np.array(names))


def listed(measured):
    return list(zip(measured.rows.site, measured.rows.time, measured.value, strict=True))
