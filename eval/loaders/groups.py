"""Groups questions that are not independent: by a column that the user names, or else by patient."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache

from backends.errors import UserError
from backends.imaging.tags import patient_id
from eval.loaders.tables.cells import plain
from eval.questions import Question, cluster_key

_PATIENT = re.compile(
    r"(?:patient(?:en)?|pat|pt|subject|subj|participant|person)(?:id|identifier|no|nr|number|code|mrn)"
    r"|mrn|medicalrecord(?:number|no)|(patient|participant|patientsname|patientname)"
)
"""A plain heading. Those in the group count only where there is no id."""
_NOBODY = re.compile(r"|anon|anonym(?:ous|i[sz]ed)?|deidentified|removed|unknown|none|null|na|nan|noid|patientid")
"""What stands in place of an id that is unknown or was removed."""


def patient_headings(headings: Iterable[str]) -> list[str]:
    """Those that say who the patient is, with ids before names."""
    found = {own: bool(match[1]) for own in headings if (match := _PATIENT.fullmatch(plain(own)))}
    return sorted(found, key=found.__getitem__)


def grouped(questions: Sequence[Question], column: str | None, setting: str = "dataset.cluster") -> list[Question]:
    """With the patients that a column names, and clustered by `column` or else by those."""
    headings = list(dict.fromkeys(heading for question in questions for heading in question.extra))
    filled = (own for own in patient_headings(headings) if any(question.extra.get(own) for question in questions))
    if heading := next(filled, None):
        questions = _with_patients(questions, [question.extra.get(heading) for question in questions], column)
    if not column:
        return list(questions)
    if own := [own for own in headings if own == column] or [own for own in headings if plain(own) == plain(column)]:
        values = [question.extra.get(own[0], "") for question in questions]
    elif plain(column) in ("id", "context", "question"):
        values = [getattr(question, plain(column)) for question in questions]
    elif re.match("ima?g|filename", plain(column)):
        return list(questions)
    else:
        choices = ", ".join(["image", "id", *headings])[:400]
        raise UserError(f"{setting}={column} is not a column. Choose one of: {choices}.")
    if empty := [question.id for question, value in zip(questions, values, strict=True) if not value]:
        raise UserError(
            f"{setting}={column} is empty for {len(empty)} question(s), such as {', '.join(empty[:5])}. "
            "Fill it in, since they could belong to any group."
        )
    return [replace(own, cluster=value, clustered_by=column) for own, value in _spelt_alike(questions, values)]


def with_dicom_patients(questions: Sequence[Question], column: str | None) -> list[Question]:
    """Gives the questions that have no patient yet the PatientID of their DICOM files."""
    read = cache(patient_id)
    ids = [own.patient or next(filter(None, map(read, own.paths)), None) for own in questions]
    return _with_patients(questions, ids, column)


def _with_patients(questions: Sequence[Question], ids: Sequence[str | None], column: str | None) -> list[Question]:
    """A question without an id has that of another on its image. Failing that, its image groups it."""
    known = ["" if _NOBODY.fullmatch(plain(id_ or "")) else str(id_) for id_ in ids]
    on_image = {question.image: id_ for question, id_ in zip(questions, known, strict=True) if id_ and question.image}
    values = [id_ or on_image.get(question.image, "") for question, id_ in zip(questions, known, strict=True)]
    if column:
        return [replace(own, patient=id_ or None) for own, id_ in _spelt_alike(questions, values)]
    return [
        replace(own, patient=id_, cluster=id_, clustered_by="patient") if id_ else own
        for own, id_ in _spelt_alike(questions, values)
    ]


def _spelt_alike(questions: Sequence[Question], values: Sequence[str]) -> Iterator[tuple[Question, str]]:
    """A group goes by the spelling that comes first."""
    first: dict[str, str] = {}
    return zip(questions, (first.setdefault(cluster_key(value), value) for value in values), strict=True)
