"""MedXpertQA's multimodal half. Each question ends with its options, which are sent apart."""

import json
from collections.abc import Iterator

from backends.text_files import read_text
from eval.loaders.benchmarks.benchmark import Benchmark, extra_of, question
from eval.loaders.benchmarks.download import Download
from eval.loaders.options import without_listing
from eval.loaders.settings import DatasetConfig
from eval.loaders.tables.cells import text_of
from eval.questions import Question


def _read(download: Download, split: str, config: DatasetConfig) -> Iterator[Question]:
    file = download.files(f"MM/{split}.jsonl", *[f"{split}.jsonl"] * (download.root.name == "MM"))[0]
    folder = download.images(file.parents[1], "images", "images.zip")
    for row in map(json.loads, filter(str.strip, read_text(file, "dataset file").split("\n"))):
        options = {letter: own for letter, text in sorted(row["options"].items()) if (own := text_of(text))}
        text, answer = without_listing(row["question"].strip(), options), options.get(text_of(row["label"]), "")
        extra = extra_of(row, question_type="question_type", medical_task="medical_task", body_system="body_system")
        yield question(row["id"], row["images"], folder, text, answer, options=options, extra=extra, closed=True)


BENCHMARK = Benchmark(
    "MedXpertQA",
    "https://huggingface.co/datasets/TsinghuaC3I/MedXpertQA",
    splits={"test": "test", "validation": "dev"},
    size=2000,
    tuning_split="validation",
    telling_files=("MM/*.jsonl",),
    hub_files=lambda split, _: [f"MM/{split}.jsonl", "images.zip"],
    read=_read,
)
