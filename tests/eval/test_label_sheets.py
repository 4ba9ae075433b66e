"""Sheets with a row for each exam, as people and the public chest X-ray sets write them."""

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from backends.errors import UserError
from eval.config import RunConfig
from eval.loaders.datasets import load_dataset
from eval.loaders.question_file.label_values import in_order
from eval.loaders.question_file.preview import columns_of
from eval.loaders.settings import DatasetConfig
from eval.settings import compose
from tests.question_files import as_json, as_parquet, delimited, load, one, pictures, text, workbook


@pytest.fixture(autouse=True)
def scans():
    pictures("a.png", "b.png", "c.png")


def labels(file, **settings):
    return load(file, name="labels", **settings)


def column(*cells, **settings):
    rows = [["image", "effusion"], *(["a.png", cell] for cell in cells)]
    return labels(delimited(rows), findings=["effusion"], **settings)


def references(dataset):
    return [question.reference for question in dataset.questions]


@pytest.mark.parametrize(
    "cells",
    [(1, 0), ("1.0", "0.0"), ("1,0", "0,0"), ("1.00E+00", "0.00E+00"), (" Yes.", "NO"), (True, False)]
    + [("present", "Absent"), ("+", "-"), ("x", "0"), ("✓", "x")],
)
def test_labels_as_people_type_them(cells):
    assert references(column(*cells)) == ["yes", "no"]


def test_every_format_gives_a_question_for_each_exam_and_finding():
    rows = [
        ["Image", "MRN", "Pleural_Effusion", "nodule", "A", "B"],
        ["a.png", "7", 1, 0, 1, 0],
        ["b.png", "7", 0, 1, 0, 0],
    ]
    objects = [dict(zip(rows[0], row, strict=True)) for row in rows[1:]]
    titled = delimited([["Images"], [], *rows], delimiter=";")
    for file in (titled, workbook(rows), as_json(objects), as_parquet(objects)):
        dataset = labels(file, findings=["pleural effusion", "Nodule"])
        first = dataset.questions[0]
        assert references(dataset) == ["yes", "no", "no", "yes"] and first.closed and not first.options
        assert (first.question, first.finding) == ("Does this image show pleural effusion?", "Pleural_Effusion")
        assert (first.id, first.cluster, first.extra) == ("1-Pleural_Effusion", "7", {"MRN": "7", "A": "1", "B": "0"})


def test_the_settings_as_they_are_typed():
    delimited([["image", "Lung Opacity", "mass", "grade"], ["a.png", 1, -1, "hot"], ["b.png", 0, "", "cold"]])
    words = ["dataset=labels", "dataset.path=q.csv", "dataset.findings=[Lung Opacity,mass,grade]", "dataset.blank=no"]
    words += ["dataset.uncertain=1", "dataset.question=Is there {finding}, here?", "+dataset.questions.grade=How hot?"]
    asked = load_dataset(compose(RunConfig, [*words, "+dataset.classes.grade=[cold,warm,hot]"]).dataset).questions
    assert [own.question for own in asked[:3]] == ["Is there lung opacity, here?", "Is there mass, here?", "How hot?"]
    assert [own.reference for own in asked] == ["yes", "yes", "hot", "no", "no", "cold"]
    assert asked[2].grades == ("cold", "warm", "hot")
    with pytest.raises(UserError, match="Two findings would get one question"):
        labels("q.csv", findings=["Lung Opacity", "grade"], question="Any?")
    with pytest.raises(UserError, match="no finding 'mas'. Did you mean mass"):
        labels("q.csv", findings=["mas"])


def test_uncertain_and_blank_labels_are_never_guessed():
    with pytest.raises(UserError, match="(?s)2 uncertain .*row 3.*dataset.uncertain=skip.*1 blank.*dataset.blank=no"):
        column(1, "-1.0", "?", "")
    dataset = column(1, "-1.0", "?", "", uncertain="skip", blank="no")
    assert (references(dataset), dataset.left_out) == (["yes", "no"], {"uncertain": 2})


@pytest.mark.parametrize(
    "cells",
    [
        ("yes", "no", "yse"),
        (1, 0, "o"),
        ("no", "no", "yse"),
        (1, 0, 9),
        (1, 0, "x"),
        ("none", "mild", "sever", "severe"),
    ],
)
def test_a_slip_is_refused_by_row_and_is_no_class(cells):
    with pytest.raises(UserError, match=f"row 4: effusion is '{cells[2]}'"):
        column(*cells)


@pytest.mark.parametrize(
    ("cells", "classes", "ordered"),
    [
        (("2.0", "0", "1", "10"), ("0", "1", "2", "10"), True),
        (("Severe", "none", "mild", "Mild."), ("none", "mild", "Severe"), True),
        (("4b", "3", "4a"), ("3", "4a", "4b"), True),
        (("A", "B", "C", "other", "other"), ("A", "B", "C", "other"), False),
        (("nevus", "melanoma"), ("melanoma", "nevus"), False),
    ],
)
def test_classes_become_multiple_choice(cells, classes, ordered):
    first = column(*cells).questions[0]
    assert (tuple(first.options.values()), first.grades) == (classes, classes * ordered)
    assert first.reference == cells[0].removesuffix(".0") and first.question == "What is the effusion?"


@given(st.sets(st.integers(0, 99), min_size=2), st.sampled_from(["", "Grade ", "T"]))
def test_numbered_grades_are_in_the_order_of_their_numbers(numbers, prefix):
    assert in_order({f"{prefix}{own}" for own in numbers}) == tuple(f"{prefix}{own}" for own in sorted(numbers))


def test_chexpert():
    paths = [f"CheXpert-v1.0-small/valid/patient0000{own}/study1/view1_frontal.jpg" for own in (1, 2, 3)]
    pictures(*paths[:2])
    lines = ["Path,Sex,Age,Frontal/Lateral,AP/PA,No Finding,Cardiomegaly,Pleural Effusion"]
    lines += [
        f"{path},Female,68,Frontal,AP,{own}" for path, own in zip(paths, (",1.0,-1.0", "1.0,,0.0", ",,"), strict=True)
    ]
    file = text("CheXpert-v1.0-small/valid.csv", "\n".join(lines))
    dataset = labels(file, uncertain="yes", blank="skip", skip_missing=True)
    assert [(own.patient, own.finding, own.reference) for own in dataset.questions] == [
        ("patient00001", "Cardiomegaly", "yes"),
        ("patient00001", "Pleural Effusion", "yes"),
        ("patient00002", "Pleural Effusion", "no"),
    ]
    assert dataset.left_out == {"blank": 1, "no_image": 2}


def test_mimic_cxr_shows_each_image_of_a_study():
    pictures("files/p10/p10000032/s50414267/1f.jpg", "files/p10/p10000032/s50414267/2e.jpg")
    file = text("q.csv", "subject_id,study_id,Edema,No Finding\n10000032,50414267,1.0,\n")
    (question,) = labels(file).questions
    assert ([path[-6:] for path in question.paths], question.patient) == (["1f.jpg", "2e.jpg"], "10000032")


def test_nih_chestxray14():
    pictures("images_001/images/1_0.png", "images_002/images/2_0.png")
    header = "Image Index,Finding Labels,Follow-up #,Patient ID,OriginalImage[Width,Height],\n"
    file = text("q.csv", header + "1_0.png,Mass|Pleural_Thickening,0,1,9,9\n2_0.png,No Finding,1,2,9,9\n")
    for findings in (None, ["Finding Labels"], ["mass", "pleural thickening"]):
        dataset = labels(file, findings=findings)
        assert references(dataset) == ["yes", "yes", "no", "no"] and dataset.questions[2].cluster == "2"
        assert [own.finding for own in dataset.questions[:2]] == ["Mass", "Pleural_Thickening"]


def test_findings_are_told_from_reports_ids_and_readers():
    header = ["IMAGE", "FINDINGS", "PLEURAL FLUID", "LABELS", "SITE_ID", "READER 1"]
    rows = [header, ["a.png", "Small left effusion.", 1, 0, 1, 1], ["b.png", "Clear lungs.", 0, 1, 0, 1]]
    asked = labels(delimited([["Image"], *rows], delimiter=";")).questions[:2]
    assert [own.finding for own in asked] == ["PLEURAL FLUID", "LABELS"]
    assert asked[0].question == "Does this image show pleural fluid?"


@pytest.mark.parametrize("cell", ["Mass|Edema", "mass; edema", "Edema, Mass", "['Mass', 'Edema']"])
def test_a_list_of_findings_however_it_is_divided(cell):
    dataset = labels(delimited([["image", "findings"], ["a.png", cell], ["b.png", "Mass"], ["c.png", "normal"]]))
    assert references(dataset) == ["yes", "yes", "no", "yes", "no", "no"]


def test_no_sheet_of_a_workbook_is_dropped_unasked():
    book = openpyxl.load_workbook(workbook([["image", "mass"], ["a.png", 1]]))
    book.copy_worksheet(book.active).title = "2024"
    book.save("q.xlsx")
    with pytest.raises(UserError, match="several sheets"):
        labels("q.xlsx")
    assert references(labels("q.xlsx", sheet="2024")) == ["yes"]


def test_unusable_rows_can_be_left_out_and_columns_previewed():
    rows = [["a.png", 1, "Q"], ["gone.png", 0, "Q"], ["b.png", "yse", ""], ["c.png", 0, "Q"]]
    file = delimited([["image", "mass", "question"], *rows])
    for dataset in (labels(file, skip_unusable=True), load(file, skip_unusable=True)):
        assert [own.image for own in dataset.questions] == ["a.png", "c.png"] and dataset.left_out == {"unusable": 2}
        assert [number for number, _ in dataset.unusable] == [3, 4]
    titled = delimited([["Studie", "", ""], [], ["Scan", "mass", "MRN"], *rows], delimiter=";")
    preview = columns_of(DatasetConfig(name="labels", path=titled))
    assert (preview.headings[0], preview.columns, preview.findings) == ("Scan", {"patient": ["MRN"]}, ["mass"])


def test_a_mask_marks_the_first_image_and_is_not_shown_as_one():
    plain, marked = one(), one(mask="b.png")
    assert (marked.images, marked.mask, marked.mask_path[-6:]) == (("a.png",), "b.png", "/b.png")
    assert marked.essence() != plain.essence() and one(mask="").essence() == plain.essence()
    assert labels(as_json([{"image": "a.png", "mask": "b", "mass": 1}])).questions[0].mask == "b.png"
    with pytest.raises(UserError, match=r"(?s)row 1: The mask gone.png.*columns.mask=\[\]"):
        one(mask="gone.png")


@pytest.mark.parametrize("grades", ["Stage I,Stage II,Stage IV", "No DR,Mild NPDR,Severe NPDR", "low grade,high grade"])
def test_grades_keep_their_order_beside_the_name_of_their_scale(grades):
    assert ",".join(in_order(grades.split(",")[::-1])) == grades
