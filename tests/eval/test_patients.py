"""Questions are grouped by patient, or by a column that the user names."""

from pathlib import Path

import pydicom
import pytest

from backends.errors import UserError
from eval.loaders.cases import load_cases
from eval.loaders.demo import demo_image
from eval.loaders.question_file import read_predictions
from eval.loaders.settings import DatasetConfig
from tests.question_files import delimited, load, pictures


@pytest.fixture(autouse=True)
def scans():
    pictures("a.png", "b.png", "c.png", "d.png")


@pytest.mark.parametrize("heading", ["patient_id", "Patient", "subject_id", "MRN", "Pat. No."])
def test_a_patients_column_groups_unasked(heading):
    cells = [("a.png", "7"), ("b.png", "7.0"), ("b.png", ""), ("c.png", "unknown"), ("d.png", "8")]
    rows = [[image, "Q", "x", "x", id_, "61"] for image, id_ in cells]
    file = delimited([["image", "question", "answer", "pred", heading, "patient_age"], *rows])
    cases = load_cases(DatasetConfig(name="demo"), file).questions
    for questions in (load(file).questions, cases, [own for own, _ in read_predictions(Path(file))]):
        assert [own.cluster for own in questions] == ["7", "7", "7", None, "8"]
        assert questions[0].clustered_by == "patient" and "patient 7" in questions[1].related
    by_age = load(file, cluster="patient_age").questions[0]
    assert (by_age.cluster, by_age.clustered_by, by_age.patient) == ("61", "patient_age", "7")


def test_dicom_files_that_share_a_patient_id():
    scan = pydicom.dcmread(demo_image("CT_small.dcm"))
    Path("series").mkdir()
    ids = {"1.dcm": "P1", "series/1": "P1", "2.dcm": "P2", "3.dcm": "Anonymous", "4.dcm": ""}
    for name, scan.PatientID in ids.items():
        scan.save_as(name)
    rows = [[name.removesuffix("/1"), "Q", "x"] for name in (*ids, "a.png")]
    file = delimited([["image", "question", "answer"], *rows])
    for dataset in (load(file), load_cases(DatasetConfig(name="demo"), file)):
        assert [own.cluster for own in dataset.questions] == ["P1", "P1", "P2", None, None, None]


def test_a_cluster_is_a_column_and_does_not_change_the_questions():
    rows = [["image", "question", "Patient ID"], ["a.png", "Q", "P1"], ["b.png", "Q", "p1 "], ["b.png", "R", "P2"]]
    dataset = load(delimited(rows), cluster="patient_id")
    assert [question.cluster for question in dataset.questions] == ["P1", "P1", "P2"]
    assert dataset.fingerprint == load("q.csv").fingerprint and not load("q.csv", cluster="image").questions[0].cluster
    with pytest.raises(UserError, match="not a column.*Patient ID"):
        load("q.csv", cluster="case")
    with pytest.raises(UserError, match="is empty for 1 question.*4"):
        load(delimited([*rows, ["a.png", "S", ""]]), cluster="patient_id")
