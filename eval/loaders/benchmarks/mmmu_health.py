"""MMMU's Health and Medicine subjects, from their Parquet files."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from backends.errors import UserError
from eval.loaders.benchmarks.benchmark import Benchmark, extra_of, question
from eval.loaders.benchmarks.download import Download
from eval.loaders.placeholders import marked, tidy_marks
from eval.loaders.settings import DatasetConfig
from eval.loaders.tables.cells import listed, structure, text_of
from eval.loaders.tables.parquet import parquet_rows
from eval.questions import Question

SUBJECTS = "Basic_Medical_Science Clinical_Medicine Diagnostics_and_Laboratory_Medicine Pharmacy Public_Health".split()


def _read(download: Download, split: str, config: DatasetConfig) -> Iterator[Question]:
    for subject in SUBJECTS:
        files = download.files(f"{subject}/{split}-*.parquet", f"{subject}/{split}/*.parquet")
        for number, row in enumerate((row for file in files for row in parquet_rows(file)), 1):
            id_ = text_of(row.get("id")) or f"{split}_{subject}_{number}"
            try:
                yield _question(id_, subject, row)
            except UserError:
                yield Question(id_, "", "", "")  # Counted as unsound.


def _question(id_: str, subject: str, row: dict[str, Any]) -> Question:
    """Some are open, and where the answers are withheld each is a question mark."""
    texts = listed(text_of(row["options"])) if isinstance(row["options"], str) else row["options"]
    options = {chr(ord("A") + at): text for at, own in enumerate(texts or ()) if (text := text_of(own))}
    # An image that only the explanation places belongs to the solution.
    solution = marked(text_of(row.get("explanation"))) - marked(" ".join([row["question"], *options.values()]))
    paths = {n: row[f"image_{n}"] for n in range(1, 8) if row.get(f"image_{n}") and (n == 1 or n not in solution)}
    positions = {number: position for position, number in enumerate(paths, 1)}
    options = {letter: tidy_marks(text, positions) for letter, text in options.items()}
    answer = text_of(row.get("answer"))
    references = [options.get(answer, "")] if options else [text_of(own) for own in structure(answer) or [answer]]
    if not paths or not all(map(os.path.isabs, paths.values())):
        raise UserError(id_)
    extra = extra_of(row, question_type="question_type", subfield="subfield", difficulty="topic_difficulty")
    return question(
        id_,
        [os.path.basename(path) for path in paths.values()],
        Path(min(paths.values())).parent,
        tidy_marks(row["question"].strip(), positions),
        None if answer in ("", "?") else references[0],
        alternatives=tuple(references[1:]),
        closed=bool(options),
        extra={"subject": subject, **extra},
        options=options,
    )


BENCHMARK = Benchmark(
    "MMMU",
    "https://huggingface.co/datasets/MMMU/MMMU",
    splits={"validation": "validation", "test": "test", "train": "dev"},
    size=150,
    tuning_split="train",
    telling_files=("Clinical_Medicine/*.parquet",),
    hub_files=lambda split, _: [f"{subject}/{split}-*.parquet" for subject in SUBJECTS],
    read=_read,
)
