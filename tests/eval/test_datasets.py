"""The three benchmarks, from their downloads and from folders shaped like their hub copies."""

import io
import json
import os
import pickle
import zipfile
from pathlib import Path
from statistics import fmean

import pytest
from PIL import Image

from backends.errors import UserError
from eval.grading.overlap import paper_recall
from eval.loaders.cases import load_cases
from eval.loaders.datasets import load_dataset
from eval.loaders.settings import DatasetConfig
from tests.question_files import as_parquet


@pytest.mark.parametrize(
    ("name", "size", "images", "floor"),
    [("slake", 645, 96, 55.15), ("vqa_rad", 949, 267, 41.58), ("path_vqa", 625, 311, 35.85)],
)
def test_the_papers_lists(data, name, size, images, floor):
    dataset = load_dataset(DatasetConfig(name=name, root=data))
    assert len({question.id for question in dataset.questions}) == len(dataset.questions) == size and not dataset.notes
    assert sum(Path(path).is_file() for path in {question.path for question in dataset.questions}) == images
    assert fmean(paper_recall(question.reference, "") for question in dataset.questions) == pytest.approx(
        floor, abs=0.005
    )


def test_a_larger_sample_contains_the_smaller(data):
    small, large, other = (
        {q.id for q in load_dataset(DatasetConfig(name="slake", root=data), *sample).questions}
        for sample in ((20, 1), (50, 1), (20, 2))
    )
    assert small < large and small != other


def test_vqa_rad_has_a_test_split_and_no_validation_split(data):
    assert len(load_dataset(DatasetConfig(name="vqa_rad", root=data, split="test")).questions) == 451
    with pytest.raises(UserError, match="Compile on dataset=slake"):
        load_dataset(DatasetConfig(name="vqa_rad", root=data, split="validation"))


def test_slake_in_chinese(data):
    config = {"name": "slake", "root": data, "language": "zh"}
    whole, there = load_dataset(DatasetConfig(**config)), load_dataset(DatasetConfig(**config, skip_missing=True))
    assert len(whole.questions) == 1033 and not any(question.question.isascii() for question in whole.questions)
    assert all(Path(question.path).is_file() for question in there.questions)
    if missing := 1033 - len(there.questions):
        assert f"{missing} of these 1,033" in whole.notes[0] and there.left_out == {"no_image": missing}
    with pytest.raises(UserError, match="zh with dataset=slake"):
        load_dataset(DatasetConfig(name="vqa_rad", language="zh"))


def test_solved_cases_from_a_benchmark(data):
    own = load_cases(DatasetConfig(name="slake", root=data, answer_type="open", swap_images=True), split="validation")
    assert own == load_cases(DatasetConfig(name="path_vqa", root=data), data / "slake") and not own.notes
    assert (len(own.questions), len({case.path for case in own.questions})) == (1053, 96)
    assert len(load_cases(DatasetConfig(name="vqa_rad", root=data), split="train").questions) == 1797
    with pytest.raises(UserError, match="several benchmarks"):
        load_cases(DatasetConfig(name="demo"), data)


def jpeg(level):
    stream = io.BytesIO()
    Image.new("L", (8, 8), level).save(stream, "JPEG")
    return stream.getvalue()


def slake_copy(entry):
    Path("copy").mkdir()
    row = {
        "qid": 1,
        "img_name": "xmlab1/source.jpg",
        "question": "Which?",
        "answer": "Lung",
        "q_lang": "en",
        "answer_type": "OPEN",
    }
    Path("copy/validation.json").write_text(json.dumps([row, {**row, "qid": 2, "q_lang": "zh"}]))
    with zipfile.ZipFile("copy/imgs.zip", "w") as archive:
        archive.writestr(entry, jpeg(1))
    return DatasetConfig(name="slake", hub="copy", split="validation")


def test_slakes_hub_copy():
    (question,) = load_dataset(slake_copy("imgs/xmlab1/source.jpg")).questions
    assert Path(question.path).read_bytes() == jpeg(1)
    assert (
        load_dataset(DatasetConfig(name="slake", hub="copy", split="validation", language="zh")).questions[0].id == "2"
    )


def test_an_archive_cannot_leave_its_folder(workplace):
    assert "will fail" in load_dataset(slake_copy("../../escaped.jpg")).notes[0]
    assert not list(workplace.rglob("escaped.jpg"))


@pytest.mark.parametrize(("name", "size"), [("vqa_rad", 4), ("path_vqa", 1)])
def test_the_parquet_hub_copies(name, size):
    rows = {
        "image": [{"bytes": jpeg(level), "path": None} for level in (1, 1, 99)],
        "question": ["is it?", "what?", "what is seen in the top left corner?"],
        "answer": ["yes", "lung", "a cyst"],
    }
    for split in ("train", "test"):
        objects = [dict(zip(rows, own, strict=True)) for own in zip(*rows.values(), strict=True)]
        as_parquet(objects, f"copy/data/{split}-00000-of-00001-e5107276f24d7201.parquet")
    dataset = load_dataset(DatasetConfig(name=name, hub="copy"))
    assert len(dataset.questions) == size and "cannot give the paper's exact list" in dataset.notes[0]
    assert Path(dataset.questions[-1].path).read_bytes() == jpeg(99)


def test_a_pickle_cannot_run_code():
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    Path("pvqa/qas").mkdir(parents=True)
    Path("pvqa/qas/test_vqa.pkl").write_bytes(pickle.dumps([MakesAFolder()]))
    with pytest.raises(UserError, match="plain data only"):
        load_dataset(DatasetConfig(name="path_vqa", path="."))
    assert not Path("ran").exists()
