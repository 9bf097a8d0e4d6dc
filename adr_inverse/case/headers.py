"""What a column's header says: its name, its unit and its role."""

import functools
import re
import unicodedata
from dataclasses import dataclass
from typing import Any

_SERIAL_NUMBER = r"\s*\((?:\d+|[^()]*S/N[^()]*)\)$"
_SIMPLE_UNIT = (
    r"(?:[kmuμn]?(?:g|s|mol)|l|[kc]?m[23]?|ft|sec(?:ond)?s?|min(?:ute)?s?|h(?:ou)?r?s?|d(?:ays?)?|pp[mb]v?"
    r"|deg(?:rees)?|knots|mph|utc|gmt)"
)
_WITH_UNIT = (
    r"(.*?)\s*[(\[]([^()\[\]]*)[)\]]",
    r"(.+),\s*(.+)",
    rf"(.+?)(?<!\bof)(?<!_of)(?:\s+in\s+|\s*/\s+|[\s_]+)(°\w?|%|{_SIMPLE_UNIT}(?:(?:[ _]per[ _]|[/_ ]"
    rf"|(?<=g)){_SIMPLE_UNIT})?)",
)
_FILLER = r"\b(?:sampl(?:e|ed|ing)|collect(?:ion|ed)|activity|measurement|observation|elapsed|local|wind)\b"
_DATE_TIME = r"date ?(?:and )?time|time(?: ?stamp| of day| time)?"
ROLES = {
    "time": rf"t|{_DATE_TIME}|date (?:hour|heure)|(?:uhr)?zeit",
    "date": r"(?:start )?date|datum",
    "start": rf"(?:start|begin)(?: ?(?:{_DATE_TIME}))?|(?:{_DATE_TIME}) (?:start|begin)|from",
    "end": rf"(?:end|stop)(?: ?(?:{_DATE_TIME}))?|(?:{_DATE_TIME}) (?:end|stop)|to",
    "end date": r"(?:end|stop) date",
    "zone": r"(?:.* )?(?:tz|time ?zone|(?:utc|gmt) offset)(?: cd| code| name)?|offset (?:from )?utc",
    "sensor": r"name|id|(?:sensor|station|site|well|(?:monitoring )?location)(?: ?(?:id|identifier|name|no"
    r"|code))?",
    "value": r"value|reading|conc(?:entration)?|result(?: va| value| measure value)?",
    "sd": r"sd|sigma|std|stdev",
    "window": r"window|averaging (?:time|period|window)|duration",
    "longitude": r"lon|long|lng|longitude",
    "latitude": r"lat|latitude",
    "longitude2": r"(?:lon|longitude)2",
    "latitude2": r"(?:lat|latitude)2",
    "x": "x|easting",
    "y": "y|northing",
    "vx": "vx|u",
    "vy": "vy|v",
    "vz": "vz|w",
    "speed": r"(?:current |flow )?speed|windspeed|ws(?:pd)?",
    "direction": r"(?:current |flow )?dir(?:ection)?(?: from| to| towards)?|winddir|wd(?:ir)?",
    **{name: name for name in ("z", "x2", "y2", "z2", "cost")},
}


def fold(name: Any) -> str:
    """A name without the differences that typing and spreadsheets make."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).split()).casefold()


@dataclass(frozen=True)
class Header:
    """`stem` is the folded header without its `unit`, and `words` is that without punctuation."""

    text: str
    stem: str
    words: str
    unit: str
    role: str | None

    @property
    def exact(self) -> bool:
        """Whether it has its role's own name, and not a synonym."""
        return self.words == self.role

    def names(self, name: str) -> bool:
        return fold(name) in (fold(self.text), self.stem)


@functools.lru_cache(maxsize=4096)
def parse_header(text: str) -> Header:
    stem, unit = re.sub(_SERIAL_NUMBER, "", " ".join(unicodedata.normalize("NFKC", text[:200]).split())), ""
    for form in _WITH_UNIT:
        if found := re.fullmatch(form, stem, re.IGNORECASE):
            stem, unit = found[1], found[2].strip()
            if form is _WITH_UNIT[-1]:  # as in conc_mg_L or conc_mgL
                unit = re.sub(r"[ _](?:per[ _])?|(?<=g)(?=[lL]|m3)", "/", unit)
            break
    words = " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])", " ", stem).casefold()))
    plain = " ".join(re.sub(_FILLER, "", words).split())
    role = next((role for role, pattern in ROLES.items() if re.fullmatch(pattern, plain)), None)
    if words in ("ms", "millisecond", "milliseconds") or fold(unit).startswith("fract"):
        role = "subsecond"
    # A sample's name or number is no sensor's.
    return Header(text, fold(stem), words, unit, None if role == "sensor" and plain != words else role)
