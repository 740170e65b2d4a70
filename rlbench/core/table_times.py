"""Put dates, times of day and named visits such as "Week 10" in order."""

import contextlib
import datetime
import functools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from rlbench.core.table_cells import CellError, Cells, as_numpy, distinct, matches, show
from rlbench.core.types import FloatArray

_CLOCK = re.compile(
    r"(?:^|,? (?:at )?|(?<=\d)[t:])(\d+):([0-5]\d)(?::([0-5]\d(?:[.,]\d+)?))? ?(?:([ap])\.?m\.?)?"
    r" ?(?:z|utc|gmt)?(?:([+-])(\d\d):?(\d\d)?)?$"
)
_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:length]: number for number, name in enumerate(_MONTH_NAMES.split(), 1) for length in (3, 4, None)}
_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)(?:day|s|sday|nesday|rs|rsday|urday)?\.?,? ")
_EPOCH = datetime.date(1970, 1, 1).toordinal()
_FIELD_ORDERS = ("dmy", "mdy", "ymd")

_NUMBER = re.compile(r"((?:(?<![\w-])-)?\d+(?:[.,]\d+)?)")
_DAYS = {"minute": 1 / 1440, "hour": 1 / 24, "day": 1, "week": 7, "month": 365.25 / 12, "year": 365.25}
_UNITS = {"min": "minute", "h": "hour", "hr": "hour", "d": "day", "w": "week", "wk": "week", "mo": "month"}
_UNITS |= {"yr": "year", "y": "year"}
# Visits that come before (negative) or after (positive) all the numbered ones.
_STAGES = {"screening": -2, "baseline": -1, "bl": -1, "endoftreatment": 1, "eot": 1, "endofstudy": 2, "eos": 2}


def are_packed_dates(cells: Cells) -> bool:
    """Whether cells that pass for numbers are dates with the year last, as 31012024 and 01.2024 are."""
    if matches(cells, r"(19|20)\d\d(0[1-9]|1[0-2])\d\d").all():
        return False
    return bool(matches(cells, r"[0-3]\d[0-3]\d(19[5-9]|20[0-4])\d|(0[1-9]|1[0-2])\.(19[5-9]|20[0-4])\d").all())


def read_times(cells: Cells) -> FloatArray:
    """Return days for dates and for Week 2, the number of V2, and ranks where labels have order but no distance."""
    codes, spellings = distinct(cells)
    with contextlib.suppress(pa.ArrowInvalid):
        return as_numpy(spellings.cast(pa.timestamp("us")).cast(pa.int64()))[codes] / 86400e6
    written = spellings.to_pylist()
    texts = [" ".join(text.lower().replace("−", "-").split()) for text in written]
    try:
        is_dated = any(_moment(texts[0], fields) is not None for fields in _FIELD_ORDERS)
        return (_read_dates(texts, written) if is_dated else _read_visits(texts, written))[codes]
    except CellError as error:
        raise CellError(int(np.argmax(codes == error.index)), error.message) from None


def _ranks(keys: Any) -> FloatArray:
    return np.unique(keys, axis=0, return_inverse=True)[1].ravel().astype(np.float64)


def _read_dates(texts: Sequence[str], written: Sequence[str]) -> FloatArray:
    """Try each order of day, month and year. Those that suit every cell must agree on what comes first."""
    readings = {fields: np.array([_moment(text, fields) for text in texts], float) for fields in _FIELD_ORDERS}
    whole = {fields: moments for fields, moments in readings.items() if not np.isnan(moments).any()}
    if not whole:
        index = int(np.isnan(min(readings.values(), key=lambda moments: np.isnan(moments).sum())).argmax())
        raise CellError(index, f"{show(written[index])} is not a date like the others; write dates as 2024-01-31")
    if len(whole) > 1 and not re.match(r"\d\d-\d\d-\d\d\b", texts[0]):
        whole.pop("ymd", None)  # a short year comes first only in 24-01-31, or where nothing else fits
    first, *others = whole.values()
    for other in others:
        if not np.array_equal(_ranks(first), _ranks(other)):
            index = int(np.argmax(first != other))
            one, two = (datetime.date.fromordinal(int(moments[index] // 86400)) for moments in (first, other))
            raise CellError(index, f"{show(written[index])} may be {one} or {two}; write dates as 2024-01-31")
    if (undated := first < 86400 * 366).any() and not undated.all():
        index = int(undated.argmax())
        raise CellError(index, f"{show(written[index])} has no date and others have; write it as 2024-01-31 14:30")
    return (first - (0 if undated.all() else 86400 * _EPOCH)) / 86400


def _moment(text: str, fields: str) -> float | None:
    """Seconds from the year 1 to a date, a time of day or both; None if the text is neither."""
    seconds = 0.0
    if clock := _CLOCK.search(text):
        hour, minute, second, half, sign, zone_hour, zone_minute = clock.groups("")
        hours = int(hour) % 12 + 12 * (half == "p") if half else int(hour)
        zone = int(sign + "1") * (60 * int(zone_hour or 0) + int(zone_minute or 0))
        seconds = 60 * (60 * hours + int(minute) - zone) + float(second.replace(",", ".") or 0)
        if not (text := text[: clock.start()]):
            return seconds
    day = _day(text, fields)
    return None if day is None else 86400 * day + seconds


@functools.lru_cache(maxsize=2**14)
def _day(text: str, fields: str) -> int | None:
    """The ordinal of a date. `fields` gives the order of its parts where the text leaves that open."""
    text = re.sub(r"^(\d\d)(\d\d)(\d{4})$", r"\1/\2/\3", text)
    parts = re.findall(r"\d+|[^\W\d]+", re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", _WEEKDAY.sub("", text)))
    if len(parts) == 2 and (len(parts[0]) == 4 or len(parts[1]) == 4):  # a month of a year
        parts, fields = [*sorted(parts, key=lambda part: part.isdecimal() and len(part) == 4), "1"], "myd"
    elif len(parts) != 3:
        return None
    elif parts[0] in _MONTHS:
        fields = "mdy"
    elif len(parts[0]) == 4:
        fields = "ymd"
    elif parts[1] in _MONTHS or re.fullmatch(r"\d+\. ?\d+\. ?\d+\.?", text) or (fields == "ymd" and len(parts[2]) == 4):
        # Nobody who writes 31.01.2024 puts the month first.
        if fields == "ymd" and parts[1] not in _MONTHS:
            return None
        fields = "dmy"
    year, month, day = (parts[fields.index(field)] for field in "ymd")
    try:
        century = {2: 1900 if int(year) >= 69 else 2000, 4: 0}[len(year)]
        return datetime.date(century + int(year), _MONTHS.get(month) or int(month), int(day)).toordinal()
    except (ValueError, KeyError, OverflowError):
        return None


def _read_visits(texts: Sequence[str], written: Sequence[str]) -> FloatArray:
    """Order labels that share their words by their numbers, and Day 3, Week 2 and Month 1 by their length."""
    stages = [_STAGES.get(re.sub(r"[\W_]", "", text), 0) for text in texts]
    visits = {index: _visit(text) for index, text in enumerate(texts) if not stages[index]}
    first = next(iter(visits), 0)
    for index, (words, numbers) in visits.items():
        if not numbers:
            raise CellError(index, f"{show(written[index])} is not a time; write a number, a date or such as Week 2")
        if words != visits[first][0] or (numbers[0] < 0 and -1 in stages):
            other = written[first if words != visits[first][0] else stages.index(-1)]
            raise CellError(
                index,
                f"cannot tell whether {show(written[index])} is before or after {show(other)}; "
                "use numbers, dates, or one word with a number, such as Week 2",
            )
    padding = [0.0] * len(visits[first][1]) if visits else []
    if len(padding) == 1 and not any(stages):
        return np.array([numbers[0] for _, numbers in visits.values()])
    return _ranks([[stage, *(padding if stage else visits[index][1])] for index, stage in enumerate(stages)])


def _visit(text: str) -> tuple[list[str], list[float]]:
    """Split a label into its words and its numbers, the weightiest first. No numbers means that it has no order."""
    parts = _NUMBER.split(re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", text))
    words = [re.sub(r"[\W_]", "", part) for part in parts[::2]]
    numbers = [float(part.replace(",", ".")) for part in parts[1::2]]
    if len(numbers) == 1:
        unit = "".join(words).removesuffix("s")
        if days := _DAYS.get(_UNITS.get(unit, unit)):
            return ["days"], [round(numbers[0] * days, 9)]
        return words, numbers
    years = [index for index, part in enumerate(parts[1::2]) if re.fullmatch(r"(19|20)\d\d", part)]
    if len(numbers) == 2 and len(years) == 1 and any(words):  # Q1 2024, 2024-W05
        return words, [numbers[years[0]], numbers[1 - years[0]]]
    # Cycle 2 Day 8 names each number. 3/5 or 5 janv. 2024 is some date, and its first number need not weigh most.
    return words, numbers if not years and (all(words[:-1]) or all(words[1:])) else []
