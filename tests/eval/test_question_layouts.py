"""Several images, and question files in other tools' layouts."""

import base64
import json
from pathlib import Path

import pytest

from backends.errors import UserError
from eval.loaders.cases import load_cases
from eval.loaders.settings import DatasetConfig
from tests.commands import answers, run
from tests.question_files import as_json, as_parquet, delimited, load, one, picture, pictures, text


@pytest.fixture(autouse=True)
def scans():
    pictures("a.png", "b.png", "c, d.png", "x/kv001.JPG", "x/head.nii.gz", "p1/series/IM1", "p2/series/IM1")


def seen(file, **settings):
    return [(own.id, *own.images, own.question, *own.references) for own in load(file, **settings).questions]


@pytest.mark.parametrize(
    "cells",
    [
        {"image": ["b.png", "a.png"]},
        {"image": None, "Images": "['b.png', 'a.png']"},
        {"image": "b.png | a.png"},
        {"image": "b;a"},
        {"image": "b.png, a.png"},
        {"image": "[b.png, a.png]"},
        {"image": "b.png", "Image 2": "a.png"},
        {"image": "b.png", "image_1": "b.png", "image_2": "a.png"},
        {"image": None, "image_10": "a.png", "image_2": "b.png", "image_3": ""},
        {"image": None, "img1_path": "B.PNG", "img2_path": "./a.png"},
    ],
)
def test_several_images_keep_their_order(cells):
    row = {name: cell for name, cell in {"question": "Which?", **cells}.items() if cell is not None}
    for file in (as_json([row]), delimited([list(row), list(row.values())])):
        dataset = load(file)
        (question,) = dataset.questions
        assert (question.images, question.extra, dataset.notes) == (("b.png", "a.png"), {}, [])
        assert question.paths == tuple(str(Path(name).absolute()) for name in question.images)


def test_volumes_ids_and_names_with_a_comma():
    cells = ["p2/Series/", "x/head", "X/KV001", "c, d.png"]
    names = ("p2/series", "x/head.nii.gz", "x/kv001.JPG", "c, d.png")
    assert one(image=cells).images == names and one(image=cells[-1]).images == names[-1:]
    file = as_json([{"image": [r"D:\old\p2\series", "head", "kv001", "c, d"], "question": "Which?"}])
    assert load(file, images=".").questions[0].images == names


@pytest.mark.parametrize("folder", [None, "."])
@pytest.mark.parametrize(
    ("cell", "problem"), [("a", "2 files.*Add its extension"), ("x/gone.png, x/kv001.jpg", "gone.png"), ([], "empty")]
)
def test_an_image_is_never_guessed_or_dropped(cell, problem, folder):
    pictures("a.jpg")
    with pytest.raises(UserError, match=problem):
        load(as_json([{"image": cell, "question": "Which?"}]), images=folder)


def test_another_patients_image_of_the_same_name_does_not_stand_in():
    with pytest.raises(UserError, match="would both be"):
        load(as_json([{"image": f"{own}/kv001.jpg", "question": "Which?"} for own in "xy"]), images=".")


def test_a_column_of_images_is_never_left_out_unasked():
    row = {"image": "a.png", "question": "Which?", "lateral": "b", "prior scan": "p1/series", "copy": "old/a.png"}
    file = as_json([{**row, "fold": "b"}])
    with pytest.raises(
        UserError, match=r"image=\[image,lateral,prior_scan\] for all, or dataset.columns.image=\[image\]"
    ):
        load(file)
    assert load(file, columns={"image": ["image"]}).questions[0].images == ("a.png",)
    dataset = load(file, columns={"image": ["Prior scan", "image", "lateral"]})
    assert (dataset.questions[0].images, dataset.notes) == (("p1/series", "a.png", "b.png"), [])


@pytest.mark.parametrize(
    ("images", "written", "asked"),
    [
        (1, "<image>\nWhich organ?", "Which organ?"),
        (1, "Which organ? <IMAGE>", "Which organ?"),
        (1, "Look.\n<|image|>\nWhich organ?", "Look.\nWhich organ?"),
        (1, "What does <image> show?", "What does <image 1> show?"),
        (2, "<image><image>\nWhat changed?", "What changed?"),
        (2, "Before: <image> After: <image>", "Before: <image 1> After: <image 2>"),
        (2, "Is <image2> worse than <Image 1>?", "Is <image 2> worse than <image 1>?"),
        (1, "Is it <5 mm or >5 mm?", "Is it <5 mm or >5 mm?"),
    ],
)
def test_marks(images, written, asked):
    assert one(image=["a.png", "b.png"][:images], question=written).question == asked


def test_marks_count_the_images_that_are_shown():
    question = one(image="", image_1="a.png", image_3="b.png", options=["<image 3>", "<image 1>"], answer="A")
    assert (question.options, question.reference) == ({"A": "<image 2>", "B": "<image 1>"}, "<image 2>")
    for written, problem in (("And <image 2>?", "no such image"), ("<image>", "question is empty")):
        with pytest.raises(UserError, match=problem):
            one(question=written)


def test_swapped_images_are_as_many_and_none_is_the_questions_own():
    rows = [{"image": own, "question": "Which?"} for own in (["a.png", "b.png"], ["x/head"], ["p1/series", "a.png"])]
    for seed in range(5):
        swapped = load(as_json(rows), seed=seed, swap_images=True).questions
        for own, other in zip(load("q.json").questions, swapped, strict=True):
            assert len(set(other.paths) - set(own.paths)) == len(own.paths) and other.images == own.images


def turns(*texts, keys=("from", "value"), speakers=("human", "gpt")):
    return [dict(zip(keys, (speakers[at % 2], own), strict=True)) for at, own in enumerate(texts)]


LLAVA = [
    {"id": "7", "image": "a.png", "conversations": turns("<image>\nWhich organ?", "Liver", "Is it large?", "No")},
    {"id": "8", "image": "b.png", "conversations": turns("Which side?\n<image>", "Left")},
]
ASKED = [("a.png", "Which organ?", "Liver"), ("a.png", "Is it large?", "No"), ("b.png", "Which side?", "Left")]


@pytest.mark.parametrize(
    "columns", [{}, {"question": "conversations"}, {"question": "conversations", "answer": "conversations"}]
)
def test_a_conversation_gives_a_question_for_each_turn(columns):
    lines = text("q.jsonl", "\n".join(map(json.dumps, LLAVA)))
    flat = delimited([list(LLAVA[0]), *(row.values() for row in LLAVA)])
    for file in (as_json(LLAVA), lines, as_parquet(LLAVA), flat):
        assert seen(file, columns=columns) == [(id_, *own) for id_, own in zip(("7-1", "7-2", "8"), ASKED, strict=True)]


@pytest.mark.slow
def test_no_reply_of_a_conversation_reaches_the_model(provider, served):
    assert run(
        *served,
        "method=direct",
        "dataset=file",
        f"dataset.path={as_json(LLAVA)}",
        "dataset.columns.question=conversations",
    )
    prompts = "".join(step["prompt"] for record in answers().values() for step in record["steps"])
    assert "Which organ?" in prompts and "Liver" not in prompts and "Left" not in prompts
    with pytest.raises(UserError, match="context is a conversation"):
        one(context=LLAVA[0]["conversations"])
    with pytest.raises(UserError, match="cut short"):
        one(question=json.dumps(LLAVA[0]["conversations"])[:-9])


def test_chat_messages_with_parts():
    parts = [{"type": "image_url", "image_url": {"url": "b.png"}}, {"type": "text", "text": "Which side?"}]
    said = turns(parts, "Left", keys=("role", "content"), speakers=("user", "assistant"))
    assert seen(as_json([{"messages": [{"role": "system", "content": "Be brief."}, *said]}])) == [("1", *ASKED[2])]


PAIRS = {
    name: [{"Question": q, "Answer": a} for own, q, a in ASKED if own == name] for name in ("a.png", "b.png", "x/head")
}
SIDE_BY_SIDE = [
    {"image": name, "questions": [own["Question"] for own in pairs], "answers": [own["Answer"] for own in pairs]}
    for name, pairs in PAIRS.items()
]


@pytest.mark.parametrize(
    "content",
    [
        [{"image": name, "qa_pairs": pairs} for name, pairs in PAIRS.items()],
        {"version": 2, "data": [{"ImageID": name, "Labels": pairs} for name, pairs in PAIRS.items()]},
        {"patient": "P1", "scans": [{"study": [{"image": name, "questions": pairs} for name, pairs in PAIRS.items()]}]},
        PAIRS,
        {name: {"site": "north", "questions": pairs} for name, pairs in PAIRS.items()},
        SIDE_BY_SIDE,
    ],
)
def test_a_list_of_questions_under_each_image(content):
    assert seen(as_json(content)) == [(str(number), *own) for number, own in enumerate(ASKED, 1)]


@pytest.mark.parametrize(
    ("entry", "problem"),
    [
        ({"questions": ["A?", "B?"], "answers": ["x"]}, "2 questions and 1 answers"),
        ({"questions": ["A?", "B?"], "answer": "x"}, "several questions and one answer"),
        ({"train": PAIRS["a.png"], "test": PAIRS["b.png"]}, "several lists of questions"),
        ({"conversations": turns("Liver", "Which?", speakers=("gpt", "human"))}, "neither asks nor answers"),
        ({"question": {"text": "Which?", "answer": "Liver"}}, "no column 'question'"),
    ],
)
def test_nested_questions_that_are_unclear(entry, problem):
    with pytest.raises(UserError, match=problem):
        load(as_json([{"image": "a.png", **entry}]))


def test_vqa_med():
    pictures("Test_Images/synpic1.jpg", "Test_Images/synpic2.jpg")
    file = text(
        "q.txt", 'synpic1|plane|which plane, if any?|axial#transverse\r\n\r\nsynpic2|organ|"what" is it?|lung\r\n'
    )
    dataset = load(file)
    assert seen(file, images="Test_Images") == [
        ("1", "synpic1.jpg", "which plane, if any?", "axial", "transverse"),
        ("2", "synpic2.jpg", '"what" is it?', "lung"),
    ]
    assert dataset.questions[0].extra == {"category": "plane"} and "no header" in dataset.notes[0]
    assert seen(text("q.txt", "synpic1|what?|ct\nsynpic1|where?|head"))[1][2:] == ("where?", "head")
    assert seen(text("q.txt", "12\tsynpic2\twhat?\tct"))[0] == ("12", "Test_Images/synpic2.jpg", "what?", "ct")
    assert seen(text("q.txt", "synpic1|plane|name the plane|axial"))[0][2:] == ("name the plane", "axial")
    with pytest.raises(UserError, match="Its columns are: Bild, Frage"):
        load(text("q.txt", "Bild\tFrage\na.png\tWo?\nb.png\tWas?"))


def test_images_inside_the_table():
    first, second = picture(50), picture(99, "JPEG")
    coded = [base64.b64encode(data).decode() for data in (first, second)]
    for cells in (
        {"image": [{"bytes": first, "path": "x.png"}, {"bytes": second, "path": "x.png"}]},
        {"image_1": first, "image_2": second},
        {"image_1": f"data:image/png;base64,{coded[0]}", "image_2": coded[1]},
    ):
        (question,) = load(as_parquet([{"question": "Which?", **cells}])).questions
        assert [Path(path).read_bytes() for path in question.paths] == [first, second]
        assert all(len(name) == 20 for name in question.images) and not Path(question.path).stat().st_mode & 0o077
    assert seen(as_parquet([{"question": "Q", "image": {"bytes": None, "path": "b.png"}}])) == [("1", "b.png", "Q")]


def test_solved_cases_without_an_image_or_an_answer_are_counted():
    rows = [["a.png", "Q", "x", "P1"], ["gone.png", "Q", "x", "P2"], ["b.png", "Q", "", ""]]
    file = delimited([["image", "question", "answer", "patient"], *rows])
    cases = load_cases(DatasetConfig(name="demo", cluster="patient", swap_images=True), file)
    assert [(own.image, own.shown, own.cluster) for own in cases.questions] == [("a.png", None, "P1")]
    assert cases.left_out == {"no_image": 1, "no_answer": 1} and len(cases.notes) == 2
    with pytest.raises(UserError, match="In the solved cases, dataset.cluster=mrn is not a column"):
        load_cases(DatasetConfig(name="demo", cluster="mrn"), file)
    dataset = load(file, skip_missing=True)
    assert [own.id for own in dataset.questions] == ["1", "3"] and "1 of 3 questions" in dataset.notes[0]
