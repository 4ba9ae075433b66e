"""The benchmarks' copies on the Hugging Face hub. They are unpacked into the cache once, and read from there."""

import hashlib
import json
import shutil
import zipfile
from pathlib import Path

from filelock import FileLock

from backends.cache import cache_folder
from backends.errors import UserError
from backends.redaction import describe_error
from eval.files import write_json
from eval.grading.metrics import is_yes_or_no
from eval.loaders import published
from eval.records import Question, fingerprint

_MOST_UNPACKED_BYTES = 20 * 2**30


def download(repository: str, patterns: list[str]) -> Path:
    """The folder that holds these files of a dataset. `repository` is a hub id, or a folder of the same shape."""
    if Path(repository).is_dir():
        return Path(repository)
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(repository, repo_type="dataset", allow_patterns=patterns))
    except Exception as error:
        raise UserError(
            f"The dataset {repository} could not be read from the hub ({describe_error(error, 200)}). Fetch "
            f"{', '.join(patterns)} from https://huggingface.co/datasets/{repository} and pass their folder as "
            "dataset.path=."
        ) from error


def read_hub(name: str, repository: str, split: str, language: str = "en") -> list[Question]:
    """`repository` is a hub id, or a folder of the same shape."""
    if name == "vqa_rad" and split == "validation":
        raise UserError(published.NO_VQA_RAD_VALIDATION)
    source = str(Path(repository).resolve()) if Path(repository).is_dir() else repository
    folder = cache_folder() / "datasets" / f"{name}-{fingerprint(source)}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".lock"):
            return _slake(source, split, folder, language) if name == "slake" else _table(name, source, split, folder)
    except UserError:
        raise
    except Exception as error:
        raise UserError(
            f"The dataset {repository} could not be read from the hub ({describe_error(error, 200)}). Fetch "
            "the official "
            f"download from {published.DOWNLOADS[name]} and pass its folder as dataset.path=."
        ) from error


def _slake(repository: str, split: str, folder: Path, language: str) -> list[Question]:
    """This copy is the official JSON beside a zip of images, which `datasets` does not open."""
    questions = folder / published.SLAKE_FILES[split][-1]
    if not questions.exists():
        write_json(questions, json.loads(_fetch(repository, questions.name).read_bytes()))
    if not (folder / "unpacked").exists():
        unzip(_fetch(repository, "imgs.zip"), folder / "unpacked")
    nested = folder / "unpacked" / "imgs"
    return published.read_slake(folder, split, nested if nested.is_dir() else nested.parent, language)


def _fetch(repository: str, name: str) -> Path:
    if Path(repository).is_dir():
        return Path(repository) / name
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(repository, name, repo_type="dataset"))


def unzip(archive: Path, target: Path) -> None:
    draft = target.with_name(f"{target.name}.part")
    shutil.rmtree(draft, ignore_errors=True)
    with zipfile.ZipFile(archive) as zipped:
        for name in zipped.namelist():
            if not (draft / name).resolve().is_relative_to(draft.resolve()):
                raise UserError(
                    f"{archive} was refused: its entry {name} would leave the folder. Use the official download."
                )
        if sum(entry.file_size for entry in zipped.infolist()) > _MOST_UNPACKED_BYTES:
            raise UserError(f"{archive} was refused: it unpacks to more than 20 GB. Use the official download.")
        zipped.extractall(draft)
    draft.rename(target)


def _table(name: str, repository: str, split: str, folder: Path) -> list[Question]:
    parts = [split] if split != "paper" else ["train", "test"] if name == "vqa_rad" else ["test"]
    questions = [question for part in parts for question in _part(repository, part, folder)]
    if split != "paper":
        return questions
    return [q for q in questions if (published.in_path_vqa_paper_list(q) if name == "path_vqa" else not q.closed)]


def _part(repository: str, part: str, folder: Path) -> list[Question]:
    index = folder / f"{part}.json"
    if not index.exists():
        import datasets

        rows = []
        table = datasets.load_dataset(repository, split=part).cast_column("image", datasets.Image(decode=False))
        for row in table:
            data = row["image"]["bytes"] or Path(row["image"]["path"]).read_bytes()
            image = hashlib.sha256(data).hexdigest()[:20]  # The copies repeat an image for each of its questions.
            (folder / image).write_bytes(data)
            rows.append([image, row["question"].strip(), str(row["answer"]).strip()])
        write_json(index, rows)
    return [
        Question(f"{part}-{number}", image, str(folder / image), question, answer, closed=is_yes_or_no(answer))
        for number, (image, question, answer) in enumerate(json.loads(index.read_bytes()))
    ]
