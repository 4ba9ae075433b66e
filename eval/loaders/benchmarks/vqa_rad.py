"""VQA-RAD. The paper's list is the open questions of both its splits."""

import json
from collections.abc import Iterator

from backends.text_files import read_text
from eval.loaders.benchmarks.benchmark import Benchmark, extra_of, parquet_questions, question
from eval.loaders.benchmarks.download import Download
from eval.loaders.settings import DatasetConfig
from eval.questions import Question

_FILE = "VQA_RAD Dataset Public.json"
_PARTS = {"paper": ("train", "test"), "test": ("test",), "train": ("train",)}


def _read(download: Download, split: str, config: DatasetConfig) -> Iterator[Question]:
    file = download.files(_FILE)[0]
    folder = file.parent / "VQA_RAD Image Folder"
    for row in json.loads(read_text(file, "dataset file")):
        closed = row["answer_type"].strip().lower() == "closed"
        if not closed if split == "paper" else row["phrase_type"].startswith("test_") == (split == "test"):
            extra = extra_of(row, question_type="question_type", organ="image_organ")
            text, answer = row["question"], row["answer"]
            yield question(row["qid"], [row["image_name"]], folder, text, answer, closed=closed, extra=extra)


def _read_hub(download: Download, split: str, config: DatasetConfig) -> Iterator[Question]:
    questions = (own for part in _PARTS[split] for own in parquet_questions(download, part))
    return (own for own in questions if split != "paper" or not own.closed)


BENCHMARK = Benchmark(
    "VQA-RAD",
    "https://osf.io/89kps/",
    splits={name: name for name in _PARTS},
    size=949,
    tuning_split="validation",
    telling_files=(_FILE,),
    hub_files=lambda split, _: [f"data/{part}-*.parquet" for part in _PARTS[split]],
    read=_read,
    read_hub=_read_hub,
    lacks={
        "validation": "None can be cut cleanly: the paper's list holds nearly all its open questions. Compile on "
        "dataset=slake, or on dataset=vqa_rad dataset.split=train, and later runs leave out what was tuned on."
    },
)
