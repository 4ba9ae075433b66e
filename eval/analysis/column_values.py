"""Reads the values of a further column as numbers or dates, in the forms in which people type them."""

import re
from collections.abc import Collection

import pandas as pd

_NUMBER = re.compile(
    r"([-+]?(?:\d[\d.,' \u00a0\u202f]*\d|\d\.?|[.,]\d+|\d+\.)(?:e[-+]?\d{1,2})?) ?(%|[a-zµ]{1,5})?", re.I
)
_TIME = re.compile(r"[ T]\d\d?:\d\d.*")
_DATES = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y%m%d", "%d.%m.%Y", "%d.%m.%y", "%d-%b-%Y", "%d-%b-%y"),
    *("%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"),
)


def read_numbers(values: Collection[str]) -> dict[str, float]:
    """Those that are numbers, with one unit at most. The whole column says whether 1,250 is over a thousand."""
    found = {value: own for value in values if (own := _NUMBER.fullmatch(value))}
    if len({own[2].casefold() for own in found.values() if own[2]}) > 1:
        found = {value: own for value, own in found.items() if not own[2]}
    digits = {value: re.sub(r"['\s]", "", own[1]) for value, own in found.items()}
    decimal_comma = any(re.search(r",(?!\d{3}(?!\d))|\..*,|^[-+]?0?,|\d{4},", own) for own in digits.values())
    numbers = {}
    for value, text in digits.items():
        plain = re.sub(r"\.(?=\d{3}(?!\d))", "", text).replace(",", ".") if decimal_comma else text.replace(",", "")
        if plain.count(".") <= 1:
            numbers[value] = float(plain)
    return numbers


def read_dates(values: Collection[str]) -> list[dict[str, pd.Timestamp]]:
    """Each way of reading most of them as dates. They differ where the day or the month may come first."""
    texts = pd.Series(
        {value: _TIME.sub("", value) for value in values if re.search(r"\d{8}|\d\W\w+\W+\d|\d, \d", value)}, dtype=str
    )
    readings: list[dict[str, pd.Timestamp]] = [{}, {}]
    for reading, order in zip(readings, ("%d/%m/", "%m/%d/"), strict=True):
        for form in (*_DATES, *(order.replace("/", mark) + year for mark in "/-" for year in ("%Y", "%y"))):
            days = pd.to_datetime(texts, format=form, errors="coerce").dropna()
            reading.update(days[days.dt.year.between(1900, 2100)].to_dict())
    most = max(map(len, readings))
    return [own for own in readings if len(own) == most > len(values) / 2]
