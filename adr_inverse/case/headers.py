"""What a column's header says: its name, its unit, its role, and which other columns it describes."""

import functools
import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from typing import Any

# A concentration's unit is known by its form, wherever it stands.
AMOUNT = (
    r"(?<![a-z])(?:[pnuμmk]?(?:g|mol|eq|s|bq)(?:\s*/\s*|[ _]?per[ _]?|[_. ·]|(?<=g))(?:m?l|n?m\^?3|m(?=[-−]3)"
    r"|cm|kg|mol)"
    r"(?:\^?[-−][13])?|pp[mbt]v?|vol ?%|% ?(?:vol|lel))(?![a-z\d])"
)
SIMPLE_UNIT = (
    r"(?:[kmuμn]?(?:g|s|mol)|[kc]?m|ft|sec(?:ond)?s?|min(?:ute)?s?|h(?:ou)?r?s?|d(?:ays?)?|deg(?:rees)?|knots|kts?"
    r"|km?p?h|mph)"
)
_SERIAL_NUMBER = r"\s*\((?:\d+|[^()]*S/N[^()]*)\)$"
_WITH_UNIT = (
    r"(?P<stem>.*?)\s*[(\[](?P<unit>[^()\[\]]*(?:\([^()]*\))?)[)\]]",
    r"(?P<stem>.+),\s*(?P<unit>.+)",
    r"(?P<unit>utc|gmt)[ _]?(?P<stem>date.*|time.*)",
    r"(?P<stem>.*(?:time|stamp|date))[ _]?(?P<unit>utc|gmt|(?-i:[A-Z]{1,3}[SDE]T))",
    r"(?P<stem>.+?)(?<!\bof)(?<!_of)(?:\s+in\s+|\s*/\s+|[\s_]+)(?P<bare>°\w?|%"
    rf"|{SIMPLE_UNIT}(?:(?:[ _]per[ _]|[/_ ]){SIMPLE_UNIT})?)",
)
_FILLER = r"\b(?:sampl(?:e|ed|ing)|collect\w+|activity|measurement|observation|elapsed|local|wind|avg|mean)\b"
_DATE_TIME = r"date ?(?:and )?time|time(?: ?stamp| of day| time)?"
_PLAIN_MEAN = r"(?!.*\b(?:gust|max|min|sd\d?|std|sigma|flag|qc|units?))"
# For each role, its synonyms in the order in which they give way. Its own name comes before all.
ROLES = {
    "time": (rf"{_DATE_TIME}|date (?:hour|heure)|(?:uhr)?zeit", "t"),
    "date": (r"(?:start )?date|datum",),
    "start": (rf"(?:start|begin)(?: ?(?:{_DATE_TIME}))?|(?:{_DATE_TIME}) (?:start|begin)|from",),
    "end": (rf"(?:end|stop)(?: ?(?:{_DATE_TIME}))?|(?:{_DATE_TIME}) (?:end|stop)|to",),
    "end date": (r"(?:end|stop) date",),
    "zone": (r"(?:.* )?(?:tz|time ?zone|(?:utc|gmt) offset)(?: cd| code| name)?|offset (?:from )?utc",),
    "sensor": (
        r"name|id|station|site|sensor id|sensor name",
        r"(?:sensor|station|site|well|(?:monitoring )?location|(?:sys )?loc) ?(?:id|identifier|no|number"
        r"|code)",
        r"well|location|(?:station|site|well|(?:monitoring )?location|loc) name",
    ),
    "value": ("reading|concentration", r"conc|result(?: va| value| measure value)?"),
    "sd": (r"sigma|std|stdev", r"std dev|standard deviation"),
    "window": (r"averaging (?:time|period|window)|duration",),
    "longitude": (r"lon|long|lng|longitude measure",),
    "latitude": (r"lat|latitude measure",),
    "longitude2": ("lon2",),
    "latitude2": ("lat2",),
    "x": ("easting",),
    "y": ("northing",),
    "vx": ("u|ux",),
    "vy": ("v|uy",),
    "vz": ("w|uz",),
    "speed": (rf"{_PLAIN_MEAN}(?:current |flow )?(?:(?:wind)?speed|w?spd|ws)(?: .*)?",),
    "direction": (rf"{_PLAIN_MEAN}(?:current |flow )?(?:(?:wind|w)?dir|direction|wd)(?: .*)?",),
    "top": (r"screen top(?: elevation)?|top of screen",),
    "bottom": (r"screen (?:bottom|base)(?: elevation)?|(?:bottom|base) of screen",),
    **dict.fromkeys(("z", "x2", "y2", "z2", "cost"), ()),
}
_DESCRIPTIONS = {
    "unit": r"units?(?: of measure(?:ment)?)?|uom",
    "limit": r"(?:detection|reporting|quanti\w+) (?:quanti\w+ )?limit(?: measure measure value)?|m?dl|rl"
    r"|lo[dqr]",
    "censored": r"(?:is )?(?:censored|non ?detect|nd|bdl)(?: flag)?",
    "detected": r"(?:is )?detect(?:ed)?(?: flag| yn)?",
    "flag": r"flags?|qual(?:ifiers?|ity)?|qa|qc|qaqc|status|validity|valid|sign|remark cd|condition text",
    "own flag": r"cd|q",  # these say too little unless they name their column
    "sd": r"sd|sigma|std|stdev|uncertainty",
    "remark": r"remarks?|comments?|notes?|operator|prefix|column \d+",
}
_COMMON_WORDS = {
    "result",
    "value",
    "measure",
    "reading",
    "data",
    "sample",
    "lab",
    "of",
    "the",
    "method",
    "reporting",
    "detection",
    "validator",
    "interpreted",
}


def fold(name: Any) -> str:
    """A name without the differences that typing and spreadsheets make."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).split()).casefold()


@dataclass(frozen=True)
class Header:
    """`stem` is the folded header without its `unit`, and `words` is that without punctuation. Of two headers
    in one `role`, that of lower `rank` takes it. A column that `describes` another names it by `about`."""

    text: str
    stem: str
    words: str
    unit: str
    role: str | None
    rank: int
    describes: str | None
    about: str

    def names(self, name: str) -> bool:
        return fold(name) in (fold(self.text), self.stem)


@functools.lru_cache(maxsize=1 << 16)
def parse_header(text: str) -> Header:
    stem, unit = _split_unit(
        re.sub(_SERIAL_NUMBER, "", " ".join(unicodedata.normalize("NFKC", text[:200]).split()))
    )
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])", " ", re.sub(r"(?i)^u_?[*∗]", "ustar", stem))
    words = " ".join(re.findall(r"[^\W_]+", spaced.casefold()))
    plain = " ".join(re.sub(_FILLER, "", words).split())
    fits = (
        (role, rank)
        for role, synonyms in ROLES.items()
        for rank, pattern in enumerate((role, *synonyms))
        if re.fullmatch(pattern, plain if rank else words) or (rank == 1 and plain == role)
    )
    role, rank = next(fits, (None, 0))
    # A sample's name is no sensor's, and a capital T with a unit of temperature no time.
    if (role == "sensor" and plain != words) or (words == "t" and re.match(r"°|deg|[CKF]$", unit)):
        role = None
    if stem == "ms" or words.startswith("millisec") or (role == "time" and fold(unit).startswith("fract")):
        role = "subsecond"
    for describes, pattern in _DESCRIPTIONS.items() if role in (None, "sd") else ():
        # "Flag.1" is how pandas saves a second "Flag".
        if found := re.fullmatch(rf"(?:(.*?) )??(?:{pattern})(?: code| \d+)?|(?:{pattern}) (\w+)", words):
            return Header(text, fold(stem), words, unit, role, rank, describes, found[1] or found[2] or "")
    return Header(text, fold(stem), words, unit, role, rank, None, "")


def _split_unit(text: str) -> tuple[str, str]:
    forms = (re.fullmatch(form, text, re.IGNORECASE) for form in _WITH_UNIT)
    found, amount = next(filter(None, forms), None), re.search(AMOUNT, text, re.IGNORECASE)
    stem, unit, bare = (
        (found["stem"], *(found.groupdict().get(key) or "" for key in ("unit", "bare")))
        if found
        else (text, "", "")
    )
    if amount and amount[0] not in unit:
        stem = re.sub(r"[(\[]\s*[)\]]|\bin\s*$", "", text[: amount.start()] + text[amount.end() :]).strip(
            " _-.,/"
        )
        unit, bare = "", amount[0]
    if bare and not re.search(r"[-−]\d", bare):  # as in conc_mg_L
        bare = re.sub(r"[ _]?per[ _]?|(?<=\w)[ _.](?=\w)", "/", bare)
    return stem or text, unit.strip() or bare


def owners(headers: list[Header]) -> dict[Header, list[Header]]:
    """For each column that describes others, those that it names. If none, it is about the values.

    It names the columns that share most of its words. Of several alike that name none, each belongs to the
    column before it.
    """
    alike = Counter(re.sub(r" \d+$", "", header.words) for header in headers if header.describes)
    by_word: dict[str, list[Header]] = {}
    for header in headers:
        for word in {word[:4] if word.isalpha() else word for word in header.words.split()}:
            by_word.setdefault(word, []).append(header)
    found, before = {}, headers[:0]
    for header in headers:
        if not header.describes:
            before = [header]
            continue
        words = {word[:4] if word.isalpha() else word for word in set(header.about.split()) - _COMMON_WORDS}
        # Limits and sds have units of their own.
        kinds = (None, "limit", "sd") if header.describes == "unit" else (None,)
        shared = Counter(
            other for word in words for other in by_word.get(word, ()) if other.describes in kinds
        )
        own = [other for other, count in shared.items() if count == max(shared.values())]
        own = [other for other in own if other.words == header.about] or own
        several = alike[re.sub(r" \d+$", "", header.words)] > 1 and header.describes != "remark"
        if own or header.describes != "own flag":
            found[header] = own or before * several
    return found
