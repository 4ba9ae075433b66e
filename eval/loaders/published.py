"""SLAKE, VQA-RAD and PathVQA, as their authors publish them."""

import json
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from backends.errors import UserError
from backends.text_files import read_text
from eval.grading.metrics import is_yes_or_no
from eval.loaders.archives import check_inside, find_below
from eval.records import Question

SPLITS = ("paper", "test", "validation", "train")
PAPER_SIZES = {"slake": 645, "vqa_rad": 949, "path_vqa": 625}
DOWNLOADS = {
    "slake": "https://www.med-vqa.com/slake/",
    "vqa_rad": "https://osf.io/89kps/",
    "path_vqa": "https://github.com/UCSD-AI4H/PathVQA",
}
NO_VQA_RAD_VALIDATION = (
    "VQA-RAD has no validation split, and none can be cut cleanly: the paper's list holds nearly all its "
    "open questions. "
    "Compile on dataset=slake, or on dataset=vqa_rad dataset.split=train, and later runs will report the overlap."
)
SLAKE_FILES = {
    "paper": ("test.json",),
    "test": ("test.json",),
    "train": ("train.json",),
    "validation": ("validate.json", "validation.json"),
}


def read_slake(root: Path, split: str, images: Path | None = None, language: str = "en") -> list[Question]:
    file = _find(root, SLAKE_FILES[split], "slake")
    images = images or file.parent / "imgs"
    questions = [
        _question(
            row,
            "qid",
            row["img_name"],
            images,
            {"question_type": "content_type", "modality": "modality", "organ": "location"},
        )
        for row in _json_rows(file)
        if row["q_lang"] == language
    ]
    return [question for question in questions if split != "paper" or not question.closed]


def read_vqa_rad(root: Path, split: str) -> list[Question]:
    if split == "validation":
        raise UserError(NO_VQA_RAD_VALIDATION)
    file = _find(root, ("VQA_RAD Dataset Public.json",), "vqa_rad")
    questions = []
    for row in _json_rows(file):
        question = _question(
            row,
            "qid",
            row["image_name"],
            file.parent / "VQA_RAD Image Folder",
            {"question_type": "question_type", "organ": "image_organ"},
        )
        own_split = "test" if row["phrase_type"].startswith("test_") else "train"
        if split == own_split or (split == "paper" and not question.closed):
            questions.append(question)
    return questions


def read_path_vqa(root: Path, split: str) -> list[Question]:
    part = {"paper": "test", "validation": "val"}.get(split, split)
    file = _find(root, (f"{part}_vqa.pkl",), "path_vqa")
    with file.open("rb") as stream:
        rows = _PlainUnpickler(stream).load()
    questions = []
    for row in rows:
        answer = str(next(iter(row["label"])))
        row |= {"question": row["sent"], "answer": answer, "answer_type": "closed" if is_yes_or_no(answer) else "open"}
        questions.append(
            _question(
                row,
                "question_id",
                f"{row['img_id']}.jpg",
                file.parent.parent / "images" / part,
                {"question_type": "question_type"},
            )
        )
    return [question for question in questions if split != "paper" or in_path_vqa_paper_list(question)]


def in_path_vqa_paper_list(question: Question) -> bool:
    return not question.closed and len(question.question.split()) > 6


READERS: dict[str, Callable[[Path, str], list[Question]]] = {
    "slake": read_slake,
    "vqa_rad": read_vqa_rad,
    "path_vqa": read_path_vqa,
}


def read_download(name: str, root: Path, split: str, language: str = "en") -> list[Question]:
    try:
        return READERS[name](root, split) if language == "en" else read_slake(root, split, language=language)
    except (KeyError, TypeError, ValueError, AttributeError, EOFError, pickle.UnpicklingError) as error:
        raise UserError(
            f"{root} is not laid out like the official {name} download ({error!r}). Fetch it from {DOWNLOADS[name]}."
        ) from error


class _PlainUnpickler(pickle.Unpickler):
    """Admits lists, dicts, text and numbers. With no class or function to call, a pickle cannot run code."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"refused to load {module}.{name}: a dataset holds plain data only")


def _question(row: dict[str, Any], id_key: str, image: str, folder: Path, extras: dict[str, str]) -> Question:
    return Question(
        id=str(row[id_key]),
        image=image,
        path=str(folder.absolute() / check_inside(image)),
        question=row["question"].strip(),
        reference=str(row["answer"]).strip(),
        closed=row["answer_type"].strip().lower() == "closed",
        extra={name: str(row[key]).strip() for name, key in extras.items() if key in row},
    )


def _json_rows(file: Path) -> list[dict[str, Any]]:
    return list(json.loads(read_text(file, "dataset file")))


def _find(root: Path, names: tuple[str, ...], dataset: str) -> Path:
    if found := find_below(root.parent if root.is_file() else root, *names):
        return found[0]
    problem = f"holds no {names[0]}" if root.exists() else "does not exist"
    raise UserError(
        f"dataset.path={root} {problem}. Point it to the unpacked official download ({DOWNLOADS[dataset]})."
    )
