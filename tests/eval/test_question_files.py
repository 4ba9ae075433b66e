"""Question files as people save them."""

import csv
import json
from pathlib import Path

import openpyxl
import pytest
from PIL import Image

from backends.errors import UserError
from backends.text_files import read_text
from eval.loaders.question_file import read_predictions
from tests import question_files
from tests.commands import answers, call, metrics, run
from tests.question_files import as_json, as_parquet, load, text, workbook

HEADER = ["id", "image", "question", "answer", "context", "Site"]
ROWS = [
    ["007", "scans/a.png", "Où est la lésion, à gauche?", "None", "Âge 61; fumeur", "Zürich"],
    ["8", "scans/b.png", 'Is the "mass" large,\nor small?', "NA", "", "Genève"],
    ["9", "scans/a.png", "How many?", "007", "", "Bern"],
]


@pytest.fixture(autouse=True)
def scans():
    Path("scans").mkdir()
    for name in "ab":
        Image.new("L", (4, 4), ord(name)).save(f"scans/{name}.png")


def read_questions(file, columns=None, images=None):
    return load(file, columns=columns or {}, images=images).questions


def delimited(rows=(HEADER, *ROWS), **options):
    return question_files.delimited(rows, **options)


OBJECTS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
VARIANTS = {
    "csv": delimited,
    "semicolons in cp1252": lambda: delimited(delimiter=";", encoding="cp1252"),
    "byte-order mark": lambda: delimited(encoding="utf-8-sig"),
    "excel's unicode text": lambda: delimited(name="q.txt", delimiter="\t", encoding="utf-16"),
    "tsv": lambda: delimited(name="Q.TSV", delimiter="\t", lineterminator="\n"),
    "sep line": lambda: delimited(before="sep=;\r\n", delimiter=";"),
    "title and blank rows": lambda: delimited([["Study 4, final"], [], HEADER, [], ROWS[0], [""] * 6, *ROWS[1:], []]),
    "letter case and spaces": lambda: delimited([[" ID", "Image ", "QUESTION", "Answer", "Context", "Site"], *ROWS]),
    "windows paths": lambda: delimited(
        [HEADER, *([row[0], row[1].replace("/", "\\").upper(), *row[2:]] for row in ROWS)]
    ),
    "all quoted": lambda: delimited(quoting=csv.QUOTE_ALL),
    "xlsx": lambda: workbook([["Study 4"], [], HEADER, *ROWS]),
    "json": lambda: text("q.json", json.dumps(OBJECTS)),
    "json under a key": lambda: text("q.json", json.dumps({"questions": OBJECTS})),
    "json lines": lambda: text("q.jsonl", "\n\n".join(json.dumps(row, ensure_ascii=False) for row in OBJECTS)),
    "parquet": lambda: as_parquet(OBJECTS),
    "json by column": lambda: as_json({name: [row[name] for row in OBJECTS] for name in HEADER}),
    "json from pandas": lambda: as_json({name: {n: row[name] for n, row in enumerate(OBJECTS)} for name in HEADER}),
    "json by id": lambda: as_json({row["id"]: {name: row[name] for name in HEADER[1:]} for row in OBJECTS}),
    "ids for images": lambda: delimited([HEADER, *([row[0], row[1][:-4], *row[2:]] for row in ROWS)]),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_variants_read_alike(variant):
    questions = read_questions(Path(VARIANTS[variant]()))
    assert [[q.id, q.image, q.question, q.reference, q.context, q.extra["Site"]] for q in questions] == ROWS


LEGACY = [
    ("Größe in µm?", "cp1252"),
    ("Größe in µm?", "mac_roman"),
    ("Où est la lésion?", "mac_roman"),
    ("Noël Müller-Françî, 5 µm", "cp1252"),
    ("Is it 5 °C – or “more”?", "cp1252"),
    ("Akciğerde şişlik var mı?", "cp1254"),
    ("Co widać?", "cp1250"),
    ("Τι δείχνει η εικόνα;", "cp1253"),
    ("Боль в спине три дня", "cp1251"),
    ("Боль в спине три дня", "koi8-r"),
    ("Боль в спине три дня", "cp866"),
    ("Größe in µm?", "cp850"),
    ("患者は三日間咳をしています", "euc_jp"),
    ("무엇이 보입니까?", "cp949"),
    ("患者咳嗽三天", "gb18030"),
    ("患者は三日間咳をしています", "cp932"),
]


@pytest.mark.parametrize("header", [["image", "question"], ["id", "image", "question", "answer"]])
@pytest.mark.parametrize(("question", "legacy"), LEGACY)
def test_a_short_file_gives_the_right_text_or_names_its_encoding(question, legacy, header):
    rows = [header, [{"image": "scans/a.png", "question": question}.get(name, "5") for name in header]]
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        assert load(delimited(rows, encoding=encoding)).questions[0].question == question
    assert load(delimited(rows, encoding=legacy), encoding=legacy).questions[0].question == question
    try:
        assert load("q.csv").questions[0].question == question
    except UserError as error:
        assert "dataset.encoding=" in str(error) and f"{legacy.replace('_', '-')}: " in str(error).replace("_", "-")


@pytest.mark.parametrize("name", ["Öz", "Åsa", "Ñu", "Émile", "Ørn"])
def test_one_accent_in_a_file_is_not_read_as_another_script(name):
    rows = "".join(f"R2718DDE0-{30 - n};{name * (not n)};1,00;FALSE\r\n" for n in range(30))
    Path("g.csv").write_bytes(f"Grades, March\r\n\r\n Item;GRADER;Grade;Reference wrong\r\n{rows}".encode("cp1252"))
    try:
        assert name in read_text(Path("g.csv"), "file")
    except UserError as error:
        assert "cp1252: " in str(error)


def test_an_encoding_that_does_not_fit():
    delimited(encoding="cp1252")
    for encoding, problem in (("utf-8", "is not text in utf-8"), ("polish", "is unknown"), ("base64", "is unknown")):
        with pytest.raises(UserError, match=problem):
            load("q.csv", encoding=encoding)


@pytest.mark.parametrize("cells", [("TRUE", "FALSE"), (True, False), ("WAHR", "FALSCH")])
def test_logical_values_are_yes_and_no(cells):
    rows = [["image", "question", "answer", "pred"], *(["scans/a.png", "Any fluid?", cell, cells[0]] for cell in cells)]
    for file in (delimited(rows), workbook(rows), as_json([dict(zip(rows[0], row, strict=True)) for row in rows[1:]])):
        questions = read_questions(file)
        assert [(own.reference, own.closed) for own in questions] == [("yes", True), ("no", True)]
        assert questions[0].essence()[3].upper() == str(cells[0]).upper()  # A stored run resumes.
        assert [answer for _, answer in read_predictions(Path(file))] == ["yes", "yes"]
    assert question_files.one(image="scans/a.png", options="True|False", answer="TRUE").reference == "True"


def test_mapped_columns_and_a_folder_of_images():
    file = delimited([["Scan", "Frage"], ["https://example.org/x/a.png", "Wo?"], [r"D:\old\B.PNG", "Was?"]])
    questions = read_questions(Path(file), {"image": "scan", "question": "Frage"}, "scans")
    assert [(q.image, q.reference) for q in questions] == [("a.png", None), ("b.png", None)]
    with pytest.raises(UserError, match="never fetched"):
        read_questions(Path(file), {"image": "scan", "question": "Frage"})
    with pytest.raises(UserError, match="Its columns are: Scan, Frage"):
        read_questions(Path(file))


def test_all_problems_are_listed_before_any_model_loads(monkeypatch):
    monkeypatch.setattr("backends.roles.Models.open", None)
    delimited(
        [
            HEADER[:3],
            ["1", "scans/a.png", ""],
            ["2", "gone.png", "Q"],
            [],
            ["2", "scans/a.png", "Q"],
            ["4", "scans/a.png", "x" * 10_001],
            ["5", "scans/a.png", "a", "b"],
        ]
    )
    with pytest.raises(
        UserError, match="(?s)row 2: .*empty.*row 3: .*gone.png.*row 5: repeats.*row 6: .*limit.*row 7: has more cells"
    ):
        run("dataset=file", "dataset.path=q.csv")


def test_a_file_over_the_size_limit_is_refused_unread():
    with open("q.csv", "wb") as stream:
        stream.truncate(2**30)
    with pytest.raises(UserError, match="over the limit"):
        read_questions(Path("q.csv"))


@pytest.mark.slow
def test_the_official_vqa_rad_spreadsheet(data):
    (file,) = (data / "vqa-rad").glob("*.xlsx")
    questions = read_questions(file, images=str(data / "vqa-rad"))
    assert (len(questions), sum(not question.closed for question in questions)) == (2248, 949)


@pytest.mark.slow
def test_without_references_questions_are_answered_and_not_scored(provider, served):
    delimited([row[:3] for row in (HEADER, *ROWS)])
    assert run(*served, *provider.plays("judge"), "dataset=file", "dataset.path=q.csv")
    assert all(record["answer"] for record in answers().values())
    assert (metrics()["f1"], metrics()["accuracy"], metrics()["n_unjudged"]) == (None, None, 0)


@pytest.mark.slow
def test_no_exported_cell_is_a_formula(provider, served):
    replies = {f"00{number}": reply for number, reply in enumerate(["=1+1", "+cmd", "-2+3", "@SUM(A1)", "#N/A"])}
    provider.reply = lambda request: next(reply for id_, reply in replies.items() if f"Case {id_}?" in request.prompt)
    file = delimited([HEADER, *([id_, "scans/a.png", f"Case {id_}?", "x", "", "Zürich"] for id_ in replies)])
    run(*served, "method=direct", "dataset=file", f"dataset.path={file}")
    assert call("eval.export", "run", "out=a.csv") and call("eval.export", "run", "out=a.xlsx")
    with open("a.csv", encoding="utf-8-sig", newline="") as stream:
        rows = list(csv.DictReader(stream))
    assert {row["id"]: row["answer"].removeprefix("'") for row in rows} == replies
    assert all(row["Site"] == "Zürich" and row["answer"][0] not in "=+-@" for row in rows)
    header, *lines = openpyxl.load_workbook("a.xlsx").active.rows
    rows = [{title.value: cell for title, cell in zip(header, cells, strict=True)} for cells in lines]
    assert {row["id"].value: row["answer"].value for row in rows} == replies
    assert {row[name].data_type for row in rows for name in ("id", "answer")} == {"s"}
    with pytest.raises(UserError, match="overwritten"):
        call("eval.export", "run", "out=q.csv")
