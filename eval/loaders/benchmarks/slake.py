"""SLAKE, in English and Chinese. The paper's list is its open test questions."""

import json
from collections.abc import Iterator

from backends.text_files import read_text
from eval.loaders.benchmarks.benchmark import Benchmark, extra_of, question
from eval.loaders.benchmarks.download import Download
from eval.loaders.settings import DatasetConfig
from eval.questions import Question


def _read(download: Download, split: str, config: DatasetConfig) -> Iterator[Question]:
    file = download.files(_file(split), *["validate.json"] * (split == "validation"))[0]
    folder = download.images(file.parent, "imgs", "imgs.zip")
    for row in json.loads(read_text(file, "dataset file")):
        closed = row["answer_type"].strip().lower() == "closed"
        if row["q_lang"] == config.language and not (split == "paper" and closed):
            extra = extra_of(row, question_type="content_type", modality="modality", organ="location")
            text, answer = row["question"], row["answer"]
            yield question(row["qid"], [row["img_name"]], folder, text, answer, closed=closed, extra=extra)


def _file(split: str) -> str:
    return "test.json" if split == "paper" else f"{split}.json"


BENCHMARK = Benchmark(
    "SLAKE",
    "https://www.med-vqa.com/slake/",
    splits={name: name for name in ("paper", "test", "validation", "train")},
    size=645,
    tuning_split="validation",
    telling_files=("imgs/xmlab*", "validate.json"),
    hub_files=lambda split, _: [_file(split), "imgs.zip"],
    read=_read,
)
