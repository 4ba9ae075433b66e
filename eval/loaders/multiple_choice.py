"""PMC-VQA, OmniMedVQA, MedXpertQA and MMMU, as their authors publish them on the hub."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from backends.errors import UserError
from backends.text_files import read_text
from eval.loaders.archives import Archive, find_below
from eval.loaders.cells import text_of
from eval.loaders.collector import Collector, NotThere, extra_of
from eval.loaders.columns import plain
from eval.loaders.mmmu import MMMU_SUBJECTS, read_mmmu_health
from eval.loaders.options import matching, without_label, without_listing
from eval.loaders.reading import Reading
from eval.loaders.tables import read_table

_PMC_VQA = {
    "2": ({"test": "test_2.csv", "train": "train_2.csv"}, "figures", "images_2.zip"),
    "1": ({"test": "test.csv", "train": "train.csv"}, "images", "images.zip"),
    "clean": ({"test": "test_clean.csv", "train": "train.csv"}, "images", "images.zip"),
}
"""Each version's questions by split, its folder of images, and their archive."""
_OMNIMEDVQA = "QA_information/Open-access/*.json"


@dataclass(frozen=True)
class Benchmark:
    title: str
    hub: str
    splits: Mapping[str, str]
    """The benchmark's own name for each of ours. The first is the one that scores are reported on."""
    size: int
    """Of that first split."""
    tuning_split: str | None
    files: Callable[[str, str | None], list[str]]
    """Those to download for a split, under its own name, and a version."""
    read: Callable[[Path, str, str | None], Reading]


def read_benchmark(name: str, root: Path, split: str, version: str | None = None) -> Reading:
    benchmark = BENCHMARKS[name]
    address = f"https://huggingface.co/datasets/{benchmark.hub}"
    try:
        return benchmark.read(root, own_split(name, split), version)
    except NotThere as error:
        problem = f"holds no {error}" if root.exists() else "does not exist"
        raise UserError(f"dataset.path={root} {problem}. Point it to the official download ({address}).") from error
    except (KeyError, TypeError, ValueError, AttributeError, OSError) as error:
        raise UserError(
            f"{root} is not laid out like the official {benchmark.title} download ({error!r}). Fetch it from {address}."
        ) from error


def own_split(name: str, split: str) -> str:
    benchmark = BENCHMARKS[name]
    if split not in benchmark.splits:
        raise UserError(
            f"{benchmark.title} has no split {split}. Choose dataset.split={' or '.join(benchmark.splits)}."
        )
    return benchmark.splits[split]


def _images_beside(folder: Path, images: str, archive: str) -> Collector:
    """From the folder `images`, or from their archive while that is not unpacked."""
    for own in (folder / images / images, folder / images, folder / Path(archive).stem / images):
        if own.is_dir():
            return Collector(own)
    if not (folder / archive).is_file():
        raise NotThere(f"{images}/ or {archive}")
    return Collector(folder, Archive(folder / archive))


def _file(root: Path, *patterns: str) -> Path:
    """`root` is the download's folder, or the very file."""
    found = [root] if root.is_file() and any(root.match(Path(own).name) for own in patterns) else []
    if not (found := found or find_below(root, *patterns)):
        raise NotThere(" or ".join(patterns))
    return found[0]


def _pmc_vqa_version(version: str | None) -> tuple[dict[str, str], str, str]:
    if (version or "2") not in _PMC_VQA:
        raise UserError(f"dataset.version={version} is unknown. Choose one of: {', '.join(_PMC_VQA)}.")
    return _PMC_VQA[version or "2"]


def _read_pmc_vqa(root: Path, split: str, version: str | None) -> Reading:
    """The caption can give the answer away, so it is not even kept."""
    versions = [_pmc_vqa_version(version)] if version else list(_PMC_VQA.values())
    file = _file(root, *dict.fromkeys(files[split] for files, _, _ in versions))
    found = _images_beside(file.parent, *next(own[1:] for own in versions if own[0][split] == file.name))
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
        found.add(f"{file.stem}-{number}", [row["figurepath"]], row["question"], options, right, {})
    reading = found.reading()
    reading.notes += table.notes
    if not version and not file.stem.endswith("_2"):
        reading.notes.append(f"This is version 1 of PMC-VQA ({file.name}), whose scores differ from version 2's.")
    return reading


def _read_omnimedvqa(root: Path, split: str, version: str | None) -> Reading:
    """Only the open-access part has images."""
    parts: Iterable[tuple[str, str | bytes]]
    if files := find_below(root, _OMNIMEDVQA, "Open-access/*.json"):
        found = Collector(files[0].absolute().parents[2])
        parts = ((file.name, read_text(file, "dataset file")) for file in files)
    elif zips := [root] if root.suffix == ".zip" and root.is_file() else find_below(root, "OmniMedVQA.zip"):
        archive = Archive(zips[0])
        found, parts = Collector(root, archive), archive.texts(_OMNIMEDVQA)
    else:
        raise NotThere(f"{_OMNIMEDVQA} or OmniMedVQA.zip")
    uses: Counter[str] = Counter()
    keys = {letter: f"option_{letter}" for letter in "ABCD"}
    for name, content in parts:
        source = name.removesuffix(".json")
        for number, row in enumerate(json.loads(content)):
            options = {letter: text for letter, key in keys.items() if (text := text_of(row.get(key)))}
            right = next(iter(matching(text_of(row["gt_answer"]), options)), None)
            id_ = text_of(row.get("question_id")) or f"{source}_{number}"
            uses[id_] += 1
            modality = "modality_type" if "modality_type" in row else "modality"
            extra = {**extra_of(row, question_type="question_type", modality=modality), "source": source}
            id_ = id_ if uses[id_] == 1 else f"{id_}-{uses[id_]}"
            found.add(id_, [row["image_path"]], row["question"].strip(), options, right, extra)
    return found.reading()


def _read_medxpertqa(root: Path, split: str, version: str | None) -> Reading:
    """The multimodal half. Each question ends with its options, which are sent apart."""
    file = _file(root, f"MM/{split}.jsonl", *[f"{split}.jsonl"] * (root.name == "MM")).absolute()
    found = _images_beside(file.parents[1], "images", "images.zip")
    for row in map(json.loads, filter(str.strip, read_text(file, "dataset file").split("\n"))):
        options = {letter: own for letter, text in sorted(row["options"].items()) if (own := text_of(text))}
        text = without_listing(row["question"].strip(), options)
        extra = extra_of(row, question_type="question_type", medical_task="medical_task", body_system="body_system")
        found.add(str(row["id"]), row["images"], text, options, text_of(row["label"]), extra)
    return found.reading()


BENCHMARKS = {
    "pmc_vqa": Benchmark(
        "PMC-VQA",
        "RadGenome/PMC-VQA",
        {"test": "test", "train": "train"},
        33_430,
        "train",
        lambda split, version: [_pmc_vqa_version(version)[0][split], _pmc_vqa_version(version)[2]],
        _read_pmc_vqa,
    ),
    "omnimedvqa": Benchmark(
        "OmniMedVQA",
        "foreverbeliever/OmniMedVQA",
        {"test": "test"},
        88_996,
        None,
        lambda *_: ["OmniMedVQA.zip"],
        _read_omnimedvqa,
    ),
    "medxpertqa": Benchmark(
        "MedXpertQA",
        "TsinghuaC3I/MedXpertQA",
        {"test": "test", "validation": "dev"},
        2000,
        "validation",
        lambda split, _: [f"MM/{split}.jsonl", "images.zip"],
        _read_medxpertqa,
    ),
    "mmmu_health": Benchmark(
        "MMMU",
        "MMMU/MMMU",
        {"validation": "validation", "test": "test", "train": "dev"},
        150,
        "train",
        lambda split, _: [f"{subject}/{split}-*.parquet" for subject in MMMU_SUBJECTS],
        read_mmmu_health,
    ),
}
