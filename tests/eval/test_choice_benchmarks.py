"""The multiple-choice benchmarks, on files of our own in their layouts."""

import json
import shutil
import zipfile
from pathlib import Path

import pytest

from backends.errors import UserError
from eval.config import RunConfig
from eval.loaders.benchmarks.mmmu_health import SUBJECTS
from eval.loaders.datasets import default_split, load_dataset, published_size, tuning_split
from eval.loaders.settings import DatasetConfig
from eval.settings import compose
from tests.commands import metrics, run
from tests.question_files import as_json, as_parquet, delimited, picture, pictures, text

CHOICES = [f"Choice {letter}" for letter in "ABCD"]
TEXTS = [" A:CT ", " B: MRI", "X-ray", " D:PET"]


def zipped(archive, folder, inside=""):
    """Moves the folder's files into an archive."""
    with zipfile.ZipFile(archive, "w") as target:
        for file in Path(folder).rglob("*"):
            target.write(file, inside + file.relative_to(folder).as_posix())
    shutil.rmtree(folder)


def pmc_vqa(packed):
    pictures("copy/figures/PMC1_F1.jpg")
    header = ["index", "Figure_path", "Caption", "Question", *CHOICES, "Answer", "split"]
    delimited([header, [62, "PMC1_F1.jpg", "An MRI scan.", " Which? ", *TEXTS, "B", "test"]], "copy/test_2.csv")
    if packed:
        zipped("copy/images_2.zip", "copy/figures", "figures/")


def omnimedvqa(packed, count=1):
    pictures(*(f"copy/OmniMedVQA/Images/Chest CT/{number}.png" for number in range(count)))
    row = {"question": "Which?", "gt_answer": "MRI", "option_A": "CT", "option_B": "MRI", "modality": "MR"}
    rows = [{**row, "image_path": f"Images/Chest CT/{number}.png"} for number in range(count)]
    for access in ("Open", "Restricted"):
        as_json(rows, f"copy/OmniMedVQA/QA_information/{access}-access/Chest CT.json")
    text("copy/OmniMedVQA/QA_information/Open-access/._Chest CT.json", "\0\5")
    if packed:
        zipped("copy/OmniMedVQA.zip", "copy/OmniMedVQA", "OmniMedVQA/")


def medxpertqa(packed):
    pictures("copy/images/MM-0-a.jpeg", "copy/images/MM-0-b.jpeg")
    row = {"id": "MM-0", "question": "Which?\nAnswer Choices: (A) CT (B) MRI", "options": {"A": "CT", "B": "MRI"}}
    text("copy/MM/test.jsonl", json.dumps({**row, "label": "B", "images": ["MM-0-a.jpeg", "MM-0-b.jpeg"]}) + "\n")
    text("copy/Text/test.jsonl", json.dumps({**row, "label": "A"}))
    if packed:
        zipped("copy/images.zip", "copy/images")


def mmmu_health(packed, **cells):
    row = {"question": "Which?", "options": "['CT', 'MRI']", "answer": "B", "explanation": "", "image_1": 0, **cells}
    for number in range(1, 8):
        level = row.get(f"image_{number}")
        row[f"image_{number}"] = None if level is None else {"bytes": picture(level), "path": "x.png"}
    for subject in (*SUBJECTS, "Art"):
        as_parquet([{"id": f"validation_{subject}_1", **row}], f"copy/{subject}/validation-00000-of-00001.parquet")


def load(name, *words, limit=None):
    return load_dataset(compose(RunConfig, [f"dataset={name}", *words]).dataset, limit)


@pytest.mark.parametrize(
    ("write", "count", "images"), [(pmc_vqa, 1, 1), (omnimedvqa, 1, 1), (medxpertqa, 1, 2), (mmmu_health, 5, 1)]
)
def test_a_download_and_the_hubs_copy_read_alike(write, count, images, monkeypatch):
    def snapshot(repository, repo_type, allow_patterns):
        for file in (file for pattern in allow_patterns for file in Path("copy").glob(pattern)):
            Path("fetched", file.relative_to("copy")).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, Path("fetched", file.relative_to("copy")))
        return "fetched"

    monkeypatch.setattr("huggingface_hub.snapshot_download", snapshot)
    fingerprints = set()
    for packed, words in ((False, ["dataset.path=copy"]), (True, [])):
        write(packed)
        dataset = load(write.__name__, *words)
        question = dataset.questions[0]
        assert (len(dataset.questions), dataset.notes) == (count, [])
        assert (question.question, question.options["A"], question.right_letters) == ("Which?", "CT", {"B"})
        assert [Path(path).read_bytes() for path in question.paths] == [picture(level) for level in range(images)]
        assert "An MRI scan" not in str(question)
        fingerprints.add(dataset.fingerprint)
    monkeypatch.setattr("huggingface_hub.snapshot_download", None)  # The hub is asked once.
    assert fingerprints == {load(write.__name__).fingerprint}
    with pytest.raises(UserError, match="holds no .*huggingface.co/datasets"):
        load_dataset(DatasetConfig(name=write.__name__, path="cache"))


def test_only_a_samples_images_are_unpacked():
    omnimedvqa(packed=True, count=40)
    dataset = load("omnimedvqa", "dataset.path=copy/OmniMedVQA.zip", "dataset.cluster=source", limit=3)
    assert {str(file.absolute()) for file in Path("cache").rglob("*.png")} == {own.path for own in dataset.questions}
    assert dataset.questions[0].extra == {"modality": "MR", "source": "Chest CT"} and len(dataset.questions) == 3


def test_pmc_vqas_first_version_and_its_invalid_letters():
    pictures("PMC-VQA/images/1.jpg")
    rows = [["1.jpg", "Which?", answer, *TEXTS, label] for answer, label in (("MRI", "B"), ("PET", "?"), ("US", "E"))]
    delimited([["Figure_path", "Question", "Answer", *CHOICES, "Answer_label"], *rows], "PMC-VQA/test_clean.csv")
    for where in ({"root": "."}, {"path": "PMC-VQA/test_clean.csv"}):
        dataset = load_dataset(DatasetConfig(name="pmc_vqa", **where))
        assert [question.reference for question in dataset.questions] == ["MRI", "PET"]
        assert "1 of the benchmark's questions were left out" in dataset.notes[1] and "version 1" in dataset.notes[0]
    with pytest.raises(UserError, match="holds no test_2.csv"):
        load_dataset(DatasetConfig(name="pmc_vqa", root=".", version=2))


def test_mmmus_marks_open_questions_and_withheld_answers():
    def first(**cells):
        mmmu_health(False, **cells)
        return load_dataset(DatasetConfig(name="mmmu_health", path="copy")).questions[0]

    question = first(options="['<image 1>', '<image 3>']", explanation="See <image 2>.", image_2=2, image_3=3)
    assert [Path(path).read_bytes() for path in question.paths] == [picture(0), picture(3)]
    assert question.reference == "<image 2>"
    question = first(question="How many in <image 1>?", options="[]", answer="['2', 'two']")
    assert (question.question, question.references, question.closed) == ("How many in <image 1>?", ("2", "two"), False)
    assert first(answer="?").reference is None


def test_a_benchmark_cannot_name_a_file_outside_its_folder():
    omnimedvqa(packed=False)
    file = Path("copy/OmniMedVQA/QA_information/Open-access/Chest CT.json")
    file.write_text(file.read_text().replace("Images/", "../../"))
    with pytest.raises(UserError, match="leaves its folder"):
        load_dataset(DatasetConfig(name="omnimedvqa", path="copy"))


def test_a_size_is_known_only_for_what_would_be_fetched():
    configs = [{"name": "omnimedvqa"}, {"name": "omnimedvqa", "path": "."}, {"name": "slake", "language": "zh"}]
    assert [published_size(DatasetConfig(**own)) for own in [*configs, {"name": "slake"}]] == [88_996, None, None, 645]


def test_prompts_are_never_compiled_on_the_split_that_is_reported():
    for name in ("slake", "pmc_vqa", "medxpertqa", "mmmu_health"):
        assert tuning_split(DatasetConfig(name=name, split=None)) != default_split(name)
        with pytest.raises(UserError, match="holds test questions"):
            tuning_split(DatasetConfig(name=name, split=default_split(name)))
    with pytest.raises(UserError, match="only test questions"):
        tuning_split(DatasetConfig(name="omnimedvqa", split=None))
    with pytest.raises(UserError, match="PMC-VQA has no split paper"):
        load_dataset(DatasetConfig(name="pmc_vqa", split="paper", path="."))


@pytest.mark.slow
def test_a_run_sends_the_options_and_a_shuffled_one_has_its_own_folder(provider, served):
    omnimedvqa(packed=True, count=8)
    provider.reply = lambda request: "The answer is B"
    words = [*served, "method=direct", "dataset=omnimedvqa", "dataset.path=copy", "out=null"]
    assert run(*words) and run(*words, "dataset.shuffle_options=true")
    scores = {"shuffled" in folder.name: metrics(folder)["choice_accuracy"] for folder in Path("runs").iterdir()}
    assert scores[False] == 100 and 0 < scores[True] < 100
    assert all("CT" in request.prompt and "MRI" in request.prompt for request in provider.requests)
