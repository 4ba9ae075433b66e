"""MMMU's Health and Medicine subjects, from their Parquet files."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from backends.errors import UserError
from eval.loaders.archives import find_below
from eval.loaders.cells import listed, structure, text_of
from eval.loaders.collector import NotThere, extra_of, left_out_notes
from eval.loaders.objects import parquet_rows
from eval.loaders.placeholders import marked, tidy_marks
from eval.loaders.reading import Reading
from eval.records import Question

MMMU_SUBJECTS = (
    "Basic_Medical_Science",
    "Clinical_Medicine",
    "Diagnostics_and_Laboratory_Medicine",
    "Pharmacy",
    "Public_Health",
)


def read_mmmu_health(root: Path, split: str, version: str | None) -> Reading:
    questions, unsound = [], []
    for subject in MMMU_SUBJECTS:
        if not (files := find_below(root, f"{subject}/{split}-*.parquet", f"{subject}/{split}/*.parquet")):
            raise NotThere(f"{subject}/{split}-*.parquet")
        for number, row in enumerate((row for file in files for row in parquet_rows(file)), 1):
            id_ = text_of(row.get("id")) or f"{split}_{subject}_{number}"
            try:
                questions.append(_mmmu_question(id_, subject, row))
            except UserError:
                unsound.append(id_)
    return Reading(questions, left_out_notes(unsound))


def _mmmu_question(id_: str, subject: str, row: dict[str, Any]) -> Question:
    """Some are open, and where the answers are withheld each is a question mark."""
    texts = listed(text_of(row["options"])) if isinstance(row["options"], str) else row["options"]
    options = {chr(ord("A") + at): text for at, own in enumerate(texts or ()) if (text := text_of(own))}
    # An image that only the explanation places belongs to the solution.
    solution = marked(text_of(row.get("explanation"))) - marked(" ".join([row["question"], *options.values()]))
    paths = {n: row[f"image_{n}"] for n in range(1, 8) if row.get(f"image_{n}") and (n == 1 or n not in solution)}
    positions = {number: position for position, number in enumerate(paths, 1)}
    options = {letter: tidy_marks(text, positions) for letter, text in options.items()}
    answer = text_of(row.get("answer"))
    if answer in ("", "?"):
        references = []
    elif options:
        references = [options.get(answer, "")]
    else:
        references = [text_of(own) for own in structure(answer) or [answer]]
    if not paths or not all(references) or not all(map(os.path.isabs, paths.values())):
        raise UserError(id_)
    first, *more = paths.values()
    extra = extra_of(row, question_type="question_type", subfield="subfield", difficulty="topic_difficulty")
    question = Question(id_, os.path.basename(first), first, tidy_marks(row["question"].strip(), positions))
    return replace(
        question,
        reference=references[0] if references else None,
        alternatives=tuple(references[1:]),
        closed=bool(options),
        extra={"subject": subject, **extra},
        options=options,
        more_images=tuple(map(os.path.basename, more)),
        more_paths=tuple(more),
    )
