"""How a file's columns would be read, so that a page can offer corrections before any run."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from eval.loaders.groups import patient_headings
from eval.loaders.question_file.columns import Headings
from eval.loaders.question_file.label_sheet import label_headings, likely_findings
from eval.loaders.question_file.nested import unfold
from eval.loaders.settings import DatasetConfig
from eval.loaders.tables import read_table


@dataclass(frozen=True)
class Preview:
    headings: list[str]
    columns: dict[str, list[str]]
    """The file's headings for each of our columns that it has, and under `patient` for the one that names patients."""
    findings: list[str]


def columns_of(config: DatasetConfig) -> Preview:
    """A file that lacks a column is no error here."""
    headings = label_headings(config) if config.name == "labels" else Headings(("image", "question"), config.columns)
    file = Path(str(config.path)).expanduser()
    table, _ = unfold(read_table(file, headings.score, config.sheet, config.encoding), headings)
    header, layout = table.header, headings.layout(table.header)
    columns = {name: [header[place]] for name, place in layout.single.items()}
    for name, places in layout.several.items():
        columns.setdefault(name, []).extend(header[place] for place in places.values())
    cells = {
        heading: Counter("".join(row[place : place + 1]) for _, row in table.rows)
        for place, heading in enumerate(header)
        if heading and place not in layout.places
    }
    if patients := [own for own in patient_headings(cells) if any(cells[own])]:
        columns["patient"] = patients[:1]
    return Preview(list(filter(None, header)), columns, likely_findings(cells))
