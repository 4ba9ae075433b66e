"""Reads JSON and JSON Lines, whose rows are objects."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any

from backends.limits import MAX_ROWS
from eval.loaders.tables.table import HeaderScore, Table, check_rows, count_rows, from_objects


def read_json(text: str, header_score: HeaderScore, *, whole: bool) -> Table:
    """`whole` is for a .json file, which is one value unless it turns out to be JSON Lines."""
    lines = json.JSONDecoder(parse_int=str, parse_float=str, strict=False)
    try:
        content = (_counting_decoder() if text.count("{") > MAX_ROWS else lines).decode(text)
    except json.JSONDecodeError as error:
        if whole and error.msg != "Extra data" and text.strip():
            raise
    else:
        if isinstance(content, dict):
            content = _entries(content, header_score) if whole else [content]
        return from_objects(enumerate(content if isinstance(content, list) else [content], 1))
    count_rows(re.finditer(r"\S[^\r\n]*", text))
    objects, problems = [], []
    for number, line in enumerate(re.finditer(r"([^\r\n]*)(?:\r\n?|\n|\Z)", text), 1):
        try:
            if line[1].strip():
                objects.append((number, lines.decode(line[1])))
        except json.JSONDecodeError as error:
            problems.append((number, f"is not valid JSON ({error.msg})"))
    table = from_objects(objects)
    table.problems += problems
    return table


def _counting_decoder() -> json.JSONDecoder:
    """Stops at the row that is one too many. Rows are told from the objects inside them by their first key."""
    seen: Counter[str] = Counter()

    def count(item: dict[str, Any]) -> dict[str, Any]:
        kind = next(iter(item), "")
        seen[kind] += 1
        check_rows(seen[kind])
        return item

    return json.JSONDecoder(object_hook=count, parse_int=str, parse_float=str, strict=False)


def _entries(content: dict[str, Any], header_score: HeaderScore) -> list[Any]:
    """The rows in a file that is one object: the first reading that names the most of the wanted columns."""
    values = list(content.values())
    if values and header_score(list(content)) >= 2:
        # pandas writes a column under each key.
        if all(isinstance(value, dict) for value in values):
            return [{name: column.get(row) for name, column in content.items()} for row in values[0]]
        if all(isinstance(value, list) and len(value) == len(values[0]) for value in values):
            return [dict(zip(content, row, strict=True)) for row in zip(*values, strict=True)]
    lists = [value for value in values if isinstance(value, list) and value and isinstance(value[0], dict)]
    readings: list[list[Any]] = lists if len(lists) == 1 else []
    if all(isinstance(value, dict) for value in values) and len(values) > 1:
        readings.append([{"id": key, **value} for key, value in content.items()])
    readings.append([content])
    if all(isinstance(value, (list, dict)) for value in values) and any(re.search(r"[\d.]", key) for key in content):
        readings.append(
            [{"image": key, **(own if isinstance(own, dict) else {"questions": own})} for key, own in content.items()]
        )
    return max(readings, key=lambda entries: header_score(list(dict.fromkeys(islice(_keys(entries), 2000)))))


def _keys(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield from value
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from _keys(item)
