"""A sheet with a row for each exam and a column for each finding. Each exam and finding is a question."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from string import ascii_uppercase
from typing import Any

from backends.errors import UserError, nearest
from backends.limits import check_question
from eval.loaders.groups import patient_headings
from eval.loaders.question_file import exam_of
from eval.loaders.question_file.ambiguities import check_images
from eval.loaders.question_file.columns import Headings
from eval.loaders.question_file.image_finder import Found, ImageFinder, ImageMissing, image_stem
from eval.loaders.question_file.label_values import (
    BLANK,
    NO,
    NOTHING_FOUND,
    UNCERTAIN,
    YES,
    in_order,
    label_text,
    meaning,
    meanings,
    named_findings,
)
from eval.loaders.question_file.sheet import Row, Sheet
from eval.loaders.settings import Columns, DatasetConfig
from eval.loaders.tables.cells import plain, shortened
from eval.questions import Question

Cells = dict[str, Counter[str]]
"""How often each text stands under each heading."""

MAX_QUESTIONS = 4_000_000
"""All of CheXpert has 3 million."""
_NOT_IN_A_SHEET: Columns = {own: [] for own in "question answer options alternatives answer_type".split()}
_IMAGE_HEADINGS = ("imageindex", "path", "filepath", "file", "dicomid", "studyid")
_LIST_HEADINGS = ("findinglabels", "findings", "labels")
_NO_FINDING_COLUMN = re.compile(r"reader|rater|radiologist|observer|sex|gender|male|followup|fold$|split|^r\d|r\d$")
_ID = re.compile(r"(?:^|[\W_])(?i:id)$|[a-z]I[Dd]$")
_MOST_WORDS = 6
"""In the name of a finding."""
_CHEXPERT_PATIENT = re.compile(r"(?:^|/)(patient\d+)/study\d+/")


@dataclass(frozen=True)
class _Finding:
    name: str
    column: str
    read: Callable[[str], str | None]
    """What a cell says: a meaning or a class, or None if it cannot be read."""
    classes: tuple[str, ...] = ()
    ordered: bool = False

    def is_undecided(self, label: str) -> bool:
        return label in (UNCERTAIN, BLANK) and label not in self.classes


def read_label_sheet(config: DatasetConfig) -> tuple[list[Question], Sheet]:
    table = Sheet(config, label_headings(config), "dataset.")
    if not table.rows:
        table.raise_problems()
    findings = _findings(table, config)
    if len(findings) * len(table.rows) > MAX_QUESTIONS:
        raise UserError(f"{table.file} would give over {MAX_QUESTIONS:,} questions. Name fewer dataset.findings.")
    _check_labels(table, findings, config)
    wordings, (finder, find_all) = _wordings(findings, config, "".join(table.header).isupper()), _finder(table, config)
    asked, has_patients = {finding.column for finding in findings}, patient_headings(table.header)

    def read(row: Row) -> tuple[Row, dict[str, Any]]:
        extra = {heading: cell for heading, cell in row.extra.items() if heading not in asked}
        if not has_patients and (patient := _CHEXPERT_PATIENT.search(row.cells.get("image", "").replace("\\", "/"))):
            extra["patient"] = patient[1]
        check_question(wordings[findings[0].name], context := str(row.cells.get("context", "")))
        return row, exam_of(row, find_all, finder.find_mask)[1] | {"extra": extra, "context": context, "closed": True}

    exams, questions, skipped = table.usable(read), [], Counter[str]()
    check_images(table, [Question("", question="", **exam) for _, exam in exams], finder)
    for (row, exam), finding in product(exams, findings):
        label = reference = str(finding.read(row.extra[finding.column]))
        if finding.is_undecided(label) and ((reference := getattr(config, label)) == "skip" or finding.classes):
            skipped[label] += 1
            continue
        questions.append(
            Question(
                f"{row.cells['id']}-{finding.name}",
                question=wordings[finding.name],
                reference=reference,
                options=dict(zip(ascii_uppercase, finding.classes, strict=False)),
                finding=finding.name,
                grades=finding.classes if finding.ordered else (),
                **exam,
            )
        )
    table.notes += [f"{count:,} {label} label(s) were left out." for label, count in skipped.items()]
    table.left_out = Counter({cause: rows * len(findings) for cause, rows in table.left_out.items()}) + skipped
    return questions, table


def label_headings(config: DatasetConfig) -> Headings:
    mapped = _NOT_IN_A_SHEET | {name: own for name, own in config.columns.items() if own is not None}
    telling = [*map(plain, config.findings or ()), *_LIST_HEADINGS, "nofinding"]
    return Headings(("image",), mapped, _IMAGE_HEADINGS, telling)


def _findings(table: Sheet, config: DatasetConfig) -> list[_Finding]:
    cells = {heading: Counter(row.extra[heading] for row in table.rows) for heading in table.rows[0].extra}
    columns = {plain(heading): heading for heading in cells}
    lists = _list_columns(cells)
    names = config.findings or likely_findings(cells)
    findings: dict[str, _Finding] = {}
    for name in names:
        heading = name if name in cells else columns.get(plain(name))
        if heading and [plain(own) for own in table.header].count(plain(heading)) > 1:
            raise UserError(f"{table.file} has two columns called {heading!r}. Rename or remove one.")
        if heading and heading not in lists:
            findings[heading] = _of_column(heading, cells[heading], config)
            continue
        listed = [own for column in ([heading] if heading else lists[:1]) for own in _of_list(column, cells[column])]
        if not (chosen := [own for own in listed if heading or plain(own.name) == plain(name)]):
            known = [*cells, *(own.name for own in listed)]
            raise UserError(
                f"{table.file} has no finding {name!r}.{nearest(name, known)} It has: {', '.join(known)[:600]}."
            )
        findings |= {own.name: own for own in chosen}
    if not findings:
        raise UserError(
            f"Name the columns of {table.file} to ask about: dataset.findings=[FIRST,SECOND]. It has: "
            f"{', '.join(cells)[:600]}."
        )
    for setting in ("classes", "questions"):
        if unknown := [own for own in getattr(config, setting) if plain(own) not in map(plain, findings)]:
            raise UserError(f"dataset.{setting}.{unknown[0]} is none of the findings: {', '.join(findings)}.")
    if not config.findings:
        table.notes.append(f"The findings are: {', '.join(findings)}. Choose others with dataset.findings=[...].")
    table.notes += [
        f"{own.name} is asked as a choice among: {shortened(', '.join(own.classes))}."
        for own in findings.values()
        if own.classes
    ]
    return list(findings.values())


def _list_columns(cells: Cells) -> list[str]:
    """Those that name findings, as Effusion|Nodule does. A report's sentences or a 1 and a 0 do not."""

    def names_findings(heading: str) -> bool:
        names = [name for cell in cells[heading] if not meaning(cell) for name in named_findings(cell).values()]
        return bool(names) and not any(name.endswith(".") or len(name.split()) > _MOST_WORDS for name in names)

    lists = [own for own in cells if plain(own) in _LIST_HEADINGS or any("|" in cell for cell in cells[own])]
    return sorted(filter(names_findings, lists), key=lambda heading: plain(heading) not in _LIST_HEADINGS)


def likely_findings(cells: Cells) -> list[str]:
    """A column of lists, or else every column that is mostly yes and no."""

    def holds_labels(heading: str) -> bool:
        said = meanings(cells[heading])
        unread = [cell for cell, own in said.items() if not own]
        mostly = 2 * sum(cells[heading][cell] for cell in unread) < cells[heading].total()
        return (
            mostly and bool({YES, NO} & set(said.values())) and not any(label_text(own).isdecimal() for own in unread)
        )

    if (lists := _list_columns(cells)) and plain(lists[0]) in _LIST_HEADINGS:
        return lists[:1]
    named = (
        own
        for own in cells
        if not (patient_headings([own]) or _ID.search(own) or _NO_FINDING_COLUMN.search(plain(own)))
    )
    return [heading for heading in named if plain(heading) not in NOTHING_FOUND and holds_labels(heading)] or lists[:1]


def _of_list(column: str, cells: Counter[str]) -> Iterator[_Finding]:
    names = {key: name for cell in reversed(cells) if not meaning(cell) for key, name in named_findings(cell).items()}
    for key in sorted(names.keys() - NOTHING_FOUND):

        def read(cell: str, key: str = key) -> str | None:
            if (said := meaning(cell)) in (BLANK, UNCERTAIN):
                return said
            return YES if key in named_findings(cell) else NO

        yield _Finding(names[key], column, {cell: read(cell) for cell in cells}.get)


def _of_column(heading: str, cells: Counter[str], config: DatasetConfig) -> _Finding:
    said = meanings(cells)
    given = next((own for name, own in config.classes.items() if plain(name) == plain(heading)), None)
    texts = [label_text(cell) for cell in cells if meaning(cell) not in (BLANK, UNCERTAIN)]
    classes = tuple(given or sorted({text.casefold(): text for text in reversed(texts)}.values(), key=str.casefold))
    if not given and _is_yes_or_no(classes, set(said.values())):
        return _Finding(heading, heading, said.get)
    if not 1 < len(classes) <= len(ascii_uppercase):
        raise UserError(
            f"The column {heading!r} has {len(classes)} class(es), such as {shortened(classes[0])!r}, and a choice "
            f"takes 2 to 26. List them in order: +dataset.classes.{plain(heading)}=[FIRST,SECOND,...]"
        )
    grades = classes if given else _grades(classes, cells)
    by_text = {label_text(own).casefold(): own for own in grades or classes}

    def read(cell: str) -> str | None:
        unsure = meaning(cell) if meaning(cell) in (BLANK, UNCERTAIN) else None
        return by_text.get(label_text(cell).casefold(), unsure)

    return _Finding(heading, heading, read, grades or classes, bool(grades))


def _grades(classes: tuple[str, ...], cells: Counter[str]) -> tuple[str, ...]:
    """Three or more grades keep their order beside one slip, which is then refused by its row. A slip is rare."""
    counts = Counter(label_text(cell).casefold() for cell in cells.elements())
    slips = [own for own in classes if len(classes) > 3 and counts[own.casefold()] <= max(1, cells.total() / 100)]
    without_one = ([own for own in classes if own != slip] for slip in slips)
    return next(filter(None, map(in_order, (classes, *without_one))), ())


def _is_yes_or_no(classes: tuple[str, ...], said: set[str | None]) -> bool:
    """A slip among yes and no, or a code such as 9 among 0 and 1, does not make a column one of classes."""
    if None not in said or (len(classes) == 3 and {"0", "1"} < set(classes) and "2" not in classes):
        return True
    return not in_order(classes) and (YES in said or (NO in said and len(classes) == 2))


def _check_labels(table: Sheet, findings: list[_Finding], config: DatasetConfig) -> None:
    """Each can be read, and the user has said what the uncertain and the blank ones mean."""
    counts, first = Counter[str](), dict[str, str]()
    for row in table.rows:
        for finding in findings:
            label = finding.read(cell := row.extra[finding.column])
            if label is None:
                wanted = f"one of {', '.join(finding.classes)}" if finding.classes else "yes or no, such as 1 or 0"
                table.problems.append((row.number, f"{finding.column} is {shortened(cell)!r}, and not {wanted}."))
            elif finding.is_undecided(label) and not getattr(config, label):
                counts[label] += 1
                first.setdefault(label, f"{finding.column} in row {row.number}")
    if table.problems and not config.skip_unusable:
        table.notes.append("If a column holds classes, list them in order: +dataset.classes.COLUMN=[FIRST,SECOND,...]")
        table.raise_problems()
    if counts:
        raise UserError(
            "\n".join(
                f"{table.file} has {count:,} {label} label(s), such as {first[label]}. Say what they mean: "
                f"dataset.{label}=yes, dataset.{label}=no, or dataset.{label}=skip to leave them out."
                for label, count in counts.items()
            )
        )


def _wordings(findings: list[_Finding], config: DatasetConfig, capitals: bool) -> dict[str, str]:
    """COPD keeps its capitals, unless the whole header is in `capitals`."""
    own = {plain(name): text for name, text in config.questions.items()}
    wordings = {}
    for finding in findings:
        usual = "What is the {finding}?" if finding.classes else "Does this image show {finding}?"
        words = re.split(r"[\s_]+", finding.name.lower() if capitals else finding.name)
        words = [word.lower() if word.istitle() and len(word) > 1 else word for word in words]
        text = own.get(plain(finding.name)) or config.question or usual
        wordings[finding.name] = text.replace("{finding}", " ".join(words))
        check_question(wordings[finding.name])
    if len(set(wordings.values())) < len(wordings):
        raise UserError('Two findings would get one question. Place the name: dataset.question="Is there {finding}?"')
    return wordings


def _finder(table: Sheet, config: DatasetConfig) -> tuple[ImageFinder, Callable[[str], list[Found]]]:
    """NIH names its images without their folders, MIMIC-CXR only its studies, and CheXpert its own folder too."""
    heading = plain(table.header[table.layout.single["image"]]) if "image" in table.layout.single else ""
    base, folder = table.file.absolute().parent, Path(config.images).expanduser() if config.images else None
    finder = ImageFinder(
        base, folder or (base if heading in ("imageindex", "dicomid", "studyid") else None), "dataset."
    )

    def find_all(cell: str) -> list[Found]:
        if heading == "studyid" and cell.isdecimal():
            try:
                ((path, name),) = finder.find_all(f"s{cell}")
            except ImageMissing:
                return finder.find_all(cell)
            if not (files := sorted(filter(image_stem, next(os.walk(path), ("", [], []))[2]))):
                raise ImageMissing(f"The study {name} holds no image.")
            return [(os.path.join(path, file), f"{name}/{file}") for file in files if not file.startswith(".")]
        top, _, rest = cell.replace("\\", "/").partition("/")
        return finder.find_all(rest if top.startswith("CheXpert") and not (base / top).is_dir() else cell)

    return finder, find_all
