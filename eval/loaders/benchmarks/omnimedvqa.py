"""OmniMedVQA's open-access part, which alone has images."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator

from backends.text_files import read_text
from eval.loaders.benchmarks.benchmark import Benchmark, extra_of, question
from eval.loaders.benchmarks.download import Archive, Download
from eval.loaders.options import matching
from eval.loaders.settings import DatasetConfig
from eval.loaders.tables.cells import text_of
from eval.questions import Question

_PARTS = "Open-access/*.json"


def _read(download: Download, split: str, config: DatasetConfig) -> Iterator[Question]:
    files = download.files(f"OmniMedVQA/QA_information/{_PARTS}", f"QA_information/{_PARTS}", _PARTS, "OmniMedVQA*.zip")
    parts: Iterable[tuple[str, str | bytes]]
    if files[0].suffix == ".zip":
        download.archive = Archive(files[0])
        folder, parts = download.archive.folder, download.archive.texts(_PARTS)
    else:
        folder, parts = files[0].parents[2], ((file.name, read_text(file, "dataset file")) for file in files)
    uses: Counter[str] = Counter()
    for name, content in parts:
        source = name.removesuffix(".json")
        for number, row in enumerate(json.loads(content)):
            options = {letter: text for letter in "ABCD" if (text := text_of(row.get(f"option_{letter}")))}
            answer = next((options[letter] for letter in matching(text_of(row["gt_answer"]), options)), "")
            id_ = text_of(row.get("question_id")) or f"{source}_{number}"
            uses[id_] += 1
            modality = "modality_type" if "modality_type" in row else "modality"
            extra = {**extra_of(row, question_type="question_type", modality=modality), "source": source}
            id_, images = id_ if uses[id_] == 1 else f"{id_}-{uses[id_]}", [row["image_path"]]
            yield question(id_, images, folder, row["question"], answer, options=options, extra=extra, closed=True)


BENCHMARK = Benchmark(
    "OmniMedVQA",
    "https://huggingface.co/datasets/foreverbeliever/OmniMedVQA",
    splits={"test": "test"},
    size=88_996,
    tuning_split=None,
    telling_files=("QA_information", "OmniMedVQA.zip"),
    hub_files=lambda *_: ["OmniMedVQA.zip"],
    read=_read,
)
