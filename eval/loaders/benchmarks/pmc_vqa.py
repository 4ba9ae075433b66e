"""PMC-VQA. A caption can give the answer away, so it is not even kept."""

from collections.abc import Iterator

from backends.errors import UserError
from eval.loaders.benchmarks.benchmark import Benchmark, question
from eval.loaders.benchmarks.download import Download
from eval.loaders.options import matching, without_label
from eval.loaders.settings import DatasetConfig
from eval.loaders.tables import read_table
from eval.loaders.tables.cells import plain
from eval.questions import Question

_VERSIONS = {
    "2": {"test": "test_2.csv", "train": "train_2.csv", "images": "figures", "archive": "images_2.zip"},
    "1": {"test": "test.csv", "train": "train.csv", "images": "images", "archive": "images.zip"},
    "clean": {"test": "test_clean.csv", "train": "train.csv", "images": "images", "archive": "images.zip"},
}


def _versions(config: DatasetConfig) -> list[dict[str, str]]:
    if config.version not in (None, *_VERSIONS):
        raise UserError(f"dataset.version={config.version} is unknown. Choose one of: {', '.join(_VERSIONS)}.")
    return [files for name, files in _VERSIONS.items() if config.version in (None, name)]


def _read(download: Download, split: str, config: DatasetConfig) -> Iterator[Question]:
    versions = {files[split]: files for files in _versions(config)}
    file = download.files(*versions)[0]
    folder = download.images(file.parent, versions[file.name]["images"], versions[file.name]["archive"])
    if not config.version and not file.stem.endswith("_2"):
        download.notes.append(f"This is version 1 of PMC-VQA ({file.name}), whose scores differ from version 2's.")
    table = read_table(file, lambda row: len({"figurepath", "question"} & set(map(plain, row))))
    if table.problems:
        raise ValueError("row {} {}".format(*table.problems[0]))
    header = [plain(heading) for heading in table.header]
    for number, (_, cells) in enumerate(table.rows, 1):
        row = dict.fromkeys(header, "") | dict(zip(header, cells, strict=False))
        options = {own: text for own in "ABCD" if (text := without_label(own, row[f"choice{own.lower()}"]))}
        right = row.get("answerlabel", row["answer"]).upper()
        if right not in options:  # Some of version 1's letters are invalid, and it gives the text too.
            right = next(iter(matching(row["answer"], options)), "")
        id_, answer = f"{file.stem}-{number}", options.get(right, "")
        yield question(id_, [row["figurepath"]], folder, row["question"], answer, options=options, closed=True)


BENCHMARK = Benchmark(
    "PMC-VQA",
    "https://huggingface.co/datasets/RadGenome/PMC-VQA",
    splits={"test": "test", "train": "train"},
    size=33_430,
    tuning_split="train",
    telling_files=("train_2.csv", "test_2.csv", "test_clean.csv"),
    hub_files=lambda split, config: [_versions(config)[0][name] for name in (split, "archive")],
    read=_read,
)
