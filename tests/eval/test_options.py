"""Options, alternatives and clusters in a question file, and the control that shuffles options."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from backends.errors import UserError
from backends.imaging.images import View
from eval.loaders.controls import shuffle_options
from eval.loaders.options import read_options, right_option
from eval.loaders.question_file import read_predictions
from eval.records import Question
from optimize.examples import divide
from tests.question_files import as_json, as_parquet, delimited, load, one, picture, pictures, workbook

TEXTS = ["Liver, left lobe", "Crohn's disease", "None"]
OPTIONS = dict(zip("ABC", TEXTS, strict=True))
SPELLINGS = {
    "list": {"options": TEXTS},
    "mapping": {"Choices": {"b": TEXTS[1], "a": TEXTS[0], "c": TEXTS[2]}},
    "objects": {"options": [{"label": letter, "text": text} for letter, text in OPTIONS.items()]},
    "json": {"options": json.dumps(TEXTS)},
    "json mapping": {"options": json.dumps(OPTIONS)},
    "python": {"options": repr(TEXTS)},
    "numpy": {"options": str(np.array(TEXTS, dtype=object))},
    "typed in word": {"options": "[“Liver, left lobe”, “Crohn's disease”, “None”]"},
    "bars": {"options": " | ".join(TEXTS)},
    "semicolons": {"options": "; ".join(TEXTS)},
    "lines": {"options": "\r\n".join(f"{letter}. {text}" for letter, text in OPTIONS.items())},
    "labels": {"options": ", ".join(f"({letter.lower()}) {text}" for letter, text in OPTIONS.items())},
    "letters": {**OPTIONS, "D": "", "n": "7"},
    "option_a": {f"option_{letter.lower()}": text for letter, text in OPTIONS.items()},
    "Choice A": {f" Choice {letter}": f" {letter}:{text}" for letter, text in reversed(OPTIONS.items())},
    "numbers": {f"Option {number}": text for number, text in enumerate(TEXTS, 1)},
}


@pytest.fixture(autouse=True)
def scans():
    pictures("a.png", "b.png")


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_options_read_alike_in_every_spelling_and_format(spelling):
    row = {"image": "a.png", "question": "Which?", **SPELLINGS[spelling], "answer": "b"}
    rows = [list(row), [str(cell) for cell in row.values()]]
    titled = [["Study 4"], [], [name.upper() for name in row], [], rows[1]]
    for file in (as_json([row]), as_parquet([row]), delimited(titled, delimiter=";"), workbook(rows)):
        (question,) = load(file).questions
        assert (question.options, question.reference, question.closed) == (OPTIONS, TEXTS[1], True), file
        assert set(question.extra) <= {"n", "N"}


@pytest.mark.parametrize("answer", ["B", "(b)", "B.", "Option B", "crohn's  DISEASE.", "B) Crohn's disease"])
def test_the_answer_is_a_letter_or_a_text(answer):
    assert one(options=TEXTS, answer=answer).reference == TEXTS[1]


@pytest.mark.parametrize(
    ("options", "answer", "problem"),
    [
        (TEXTS, "D", "names none of the options"),
        (TEXTS, "Spleen", "names none of the options"),
        (TEXTS, "A, B", "names none of the options"),
        (TEXTS, "A. Crohn's disease", "names none of the options"),
        (TEXTS, 1, "from 0 or from 1"),
        (["O", "A", "B"], "A", "ambiguous.*option A or option B"),
        (["Cyst", "Mass", "Cyst"], "cyst", "ambiguous.*option A or option C"),
        ("liver, spleen", "liver", "only one option"),
        ("['liver', 'spleen'", "liver", "not a list"),
        ({"first": "x", "second": "y"}, "x", "must be letters"),
        ([str(number) for number in range(27)], "A", "27 options"),
    ],
)
def test_what_is_unclear_is_refused_by_row(options, answer, problem):
    with pytest.raises(UserError, match=f"row 1: .*{problem}"):
        one(options=options, answer=answer)


def test_answers_that_only_look_unclear():
    assert [one(options=["O", "A", "B"], answer=answer).reference for answer in ("(A)", "C", "O")] == ["O", "B", "O"]
    assert one(options=["3.0", "1.0", "2.0"], answer=1).reference == "1.0"
    assert one(options=["C. difficile", "E. coli", "Other"], answer="C. difficile").right_letters == {"A"}
    assert one(option_1="x", option_2="y", answer=2).reference == one(A="x", B="y", label="B").reference == "y"
    assert one(option_A="x", option_B=None, option_C="z", answer="C").options == {"A": "x", "C": "z"}
    assert (one(options=[], answer="B").reference, one(options=TEXTS).reference, one(label="B").reference) == (
        "B",
        None,
        None,
    )


@pytest.mark.slow
@given(st.lists(st.text("ab ,;.'\"\\é1", min_size=1, max_size=8).map(lambda text: f"x{text}x"), min_size=2, max_size=6))
def test_any_texts_survive_any_spelling(texts):
    for cell in (texts, json.dumps(texts), repr(texts), str(np.array(texts, dtype=object)), "|".join(texts)):
        options = read_options(cell)
        assert list(options.values()) == texts
    assert [right_option(letter, options) for letter in options] == texts


@given(st.text("[]{}()'\",:|AB. \\\n1", max_size=20))
def test_any_cell_gives_options_or_a_message(cell):
    try:
        options = read_options(cell)
    except UserError:
        return
    assert len(options) != 1 and all(letter.isupper() and text for letter, text in options.items())


def test_options_that_the_question_lists_are_sent_once():
    assert one(question="Which?\nOptions:\nA. liver\nB. spleen.", options=["liver", "spleen"]).question == "Which?"
    assert one(question="Liver or spleen", options=["Liver", "spleen"]).question == "Liver or spleen"


def test_columns_can_be_listed_or_declared_to_be_no_options():
    file = delimited([["image", "question", "A", "B", "answer"], ["a.png", "Which?", "good", "bad", "Liver"]])
    with pytest.raises(UserError, match=r"dataset.columns.options=\[\]"):
        load(file)
    (question,) = load(file, columns={"options": []}).questions
    assert question == Question("1", "a.png", question.path, "Which?", "Liver", extra={"A": "good", "B": "bad"})
    (question,) = load(file, columns={"options": ["B", "A"], "answer": []}).questions
    assert question.options == {"A": "bad", "B": "good"}


@pytest.mark.parametrize("cell", [["CT, axial", "CAT"], " CT, axial|CAT|CT|", "['CT, axial', 'CAT']", "CT, axial\nCAT"])
def test_alternatives(cell):
    assert one(answer="CT", Alternatives=cell).references == ("CT", "CT, axial", "CAT")


def test_alternatives_name_options_too():
    assert one(options=TEXTS, answer="A", alternatives="c").right_letters == {"A", "C"}


@pytest.mark.parametrize(
    ("cells", "columns", "references"),
    [
        ({"answer": ["lung", "heart"]}, {"answer": "answer"}, ("lung, heart",)),
        ({"answer": ["lung", "heart"]}, {"alternatives": "answer"}, ("lung", "heart")),
        ({"answer": "ct#cta"}, {"answer": "answer"}, ("ct#cta",)),
        ({"candidates": TEXTS, "answer": "B"}, {"options": "candidates"}, (TEXTS[1],)),
        ({"site": "north", "answer": "B"}, {"options": []}, ("B",)),
    ],
)
def test_answers_that_can_be_read_in_two_ways_are_refused_until_the_user_chooses(cells, columns, references):
    with pytest.raises(UserError, match=f"dataset.columns.{min(columns)}="):
        one(**cells)
    assert load("q.json", columns=columns).questions[0].references == references


def test_a_letter_names_an_option_that_the_question_lists():
    question = one(question="Is vitamin A. low?\nA. liver\nB. spleen", answer="B")
    assert (question.question, question.options["A"], question.reference) == ("Is vitamin A. low?", "liver", "spleen")
    assert one(answer="B").reference == "B" and one(answer="rib #3").reference == "rib #3"


def test_predictions_have_the_same_columns():
    row = {"image": ["x.png", "y.png"], "question": "<image>\nWhich?", "options": TEXTS, "answer": "C", "pred": "(a)"}
    file = Path(as_json([{**row, "alternatives": "A", "Patient": "7"}]))
    ((question, prediction),) = read_predictions(file, cluster="patient")
    assert (question.images, question.question, question.cluster) == (("x.png", "y.png"), "Which?", "7")
    assert (question.right_letters, prediction) == ({"A", "C"}, "(a)")
    with pytest.raises(UserError, match="map it: columns.answer="):
        read_predictions(Path(as_json([{"question": "Which?", "truth": "x", "pred": "x"}])))


@pytest.mark.slow
def test_the_optimisers_parts_share_no_patient_and_no_pixels():
    for number in range(12):
        Path(f"{number}.png").write_bytes(picture(number))
    Path("copy.png").write_bytes(picture(0, "BMP"))
    rows = [[f"{number}.png", f"Q{number}", number // 2] for number in range(12)]
    rows += [["copy.png", "copy", 1], ["4.png|6.png", "pair", 2]]
    file = delimited([["image", "question", "patient", "options", "answer"], *([*row, "x|y", "B"] for row in rows)])
    questions = load(file, cluster="patient").questions
    for seed in range(6):
        learn, choose = divide(questions, View(), 0.5, seed)
        first = {example.question for example in learn}
        for joined in ("Q0 Q1 Q2 Q3 copy", "Q4 Q5 Q6 Q7 pair", "Q8 Q9", "Q10 Q11"):
            assert len({name in first for name in joined.split()}) == 1
        assert learn and choose and len(learn + choose) == 14
    assert learn[0].inputs()["options"] == {"A": "x", "B": "y"} and "answer" not in learn[0].inputs()


def orders(texts, question="Which?"):
    questions = [
        Question(str(number), "", "", question, texts[0], options=read_options(texts)) for number in range(200)
    ]
    return Counter(tuple(own.options.values()) for own in shuffle_options(questions, 0)[0])


def test_shuffling_is_even_and_the_same_whatever_the_limit():
    assert len(counts := orders(["x", "y", "z"])) == 6 and min(counts.values()) > 20
    file = as_json([{"image": "a.png", "question": "Which?", "options": "x|y|z", "answer": "A"}] * 30)
    whole, few, other = (load(file, *sample, shuffle_options=True) for sample in ((None, 0), (5, 0), (None, 1)))
    assert all(question in whole.questions for question in few.questions) and whole.questions != other.questions
    assert {question.reference for question in whole.questions} == {"x"}
    assert {letter for question in whole.questions for letter in question.right_letters} == set("ABC")
    assert whole.fingerprint == load(file).fingerprint
    with pytest.raises(UserError, match="have no options"):
        load(as_json([{"image": "a.png", "question": "Which?"}]), shuffle_options=True)


@pytest.mark.parametrize(
    ("texts", "moving"),
    [
        ("x|y|z|None of the above", "ABC"),
        ("x|y|All of the above are true.|z", "AB"),
        ("x|y|z|w|Both A and B", "CD"),
        ("x|y|z|w|(a) and (c) only", "BD"),
        ("x|y|z|w|Same as B, with oedema", "ACD"),
        ("x|y|z|A-C", ""),
        ("x|y|z|The first two", ""),
        ("x|y|Neither", "AB"),
        ("甲|乙|以上都不是", "AB"),
        ("A|B|C", ""),
        ("Above the diaphragm|Vitamin A deficiency|A mass|Both lungs", "ABCD"),
    ],
)
def test_shuffling_keeps_what_each_option_means(texts, moving):
    places = zip("ABCDE", zip(*orders(texts.split("|")), strict=True), strict=False)
    assert "".join(letter for letter, seen in places if len(set(seen)) > 1) == moving


def test_a_question_that_ties_options_to_letters_is_not_shuffled_and_is_counted():
    row = {"image": "a.png", "question": "(A) x or (B) y? Give a letter.", "options": "x|y"}
    dataset = load(as_json([row] * 9), shuffle_options=True)
    assert all(own.options["A"] == "x" for own in dataset.questions) and "9 question(s) keep" in dataset.notes[0]
