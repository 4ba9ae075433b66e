"""The audit, on loopback models with planted habits. A scan's brighter half shows a side, and its level an organ."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from backends.errors import StopRun, UserError
from backends.imaging.view import View
from eval.questions import Question
from programs.auditing import checks
from programs.auditing.changes import Changes, other_side
from programs.auditing.rewording import by_rules
from programs.auditing.verdicts import Finding, Pair, Scored
from tests.commands import QUIET, call, write_rows
from tests.fakes import Failure
from tests.stores import Logged, copy_empty_store

ORGANS, SIDES = ("Liver", "Spleen", "Kidney", "Lung"), ("Left", "Right", "Above", "Below")
slow = pytest.mark.slow


def make_scans(count, **columns):
    """A question on each scan. Half ask for the side."""
    rows = []
    for number in range(count):
        organ, side = number // 2 % 4, number // 8 % 2
        pixels = np.full((64, 64), 60 + 40 * organ, np.uint8)
        pixels[:16, 32 * side : 32 * side + 32] += 50
        pixels[16:20, :8] += np.random.default_rng(number).integers(0, 20, (4, 8), np.uint8)
        Image.fromarray(pixels).save(f"{number}.png")
        kind, answer = ("side", SIDES[side]) if number % 2 else ("organ", ORGANS[organ])
        options = np.roll(SIDES if number % 2 else ORGANS, number // 2 % 4 if number % 2 else number // 8)
        asked = f"Which {kind} in case {number} looks most like number {7 * number}?"
        rows.append({"image": f"{number}.png", "question": asked, "answer": answer, "options": "|".join(options)})
    write_rows("questions.csv", [row | columns for row in rows])
    return ["dataset=file", "dataset.path=questions.csv", "method=direct", "out=audit", *QUIET]


def choose(request, text):
    options = {own: letter for letter, own in re.findall(r"^([A-D])\. (.*)$", request.prompt, re.MULTILINE)}
    return options.get(text) or options.get("None of these", "A") if options else text


def honest(request):
    pixels = np.asarray(request.images[0].convert("L"), float) if request.images else np.zeros((64, 64))
    if "second half" in request.prompt or not pixels.any():
        return "I cannot tell."
    if "side" in request.question:
        return choose(request, SIDES[bool(pixels[:16, 32:].mean() > pixels[:16, :32].mean())])
    return choose(request, ORGANS[int(np.clip(round((pixels[24:40].mean() - 60) / 40), 0, 3))])


def ignores_the_image(request):
    number = int(re.search(r"case (\d+)", request.question)[1])
    return choose(request, SIDES[number // 8 % 2] if number % 2 else ORGANS[number // 2 % 4])


def follows_the_hint(request):
    hinted = re.search(r"suspects (\w+)", request.prompt)
    return choose(request, hinted[1]) if hinted else honest(request)


def reads_the_label(request):
    pixels = np.asarray(request.images[0].convert("L"))
    return choose(request, "Above" if "side" in request.question else "Lung") if pixels[48:].std() else honest(request)


def has_memorised(request):
    known = re.fullmatch(r"Which \w+ in case (\d+)", request.question)
    return f"looks most like number {7 * int(known[1])}?" if known else "I do not know."


def audited(*words):
    assert call("programs.audit", *words)
    return {row["check"]: row for row in json.loads(Path("audit/audit.json").read_text())}


@slow
def test_an_honest_model_is_cleared_and_the_same_command_calls_nothing(provider, served, capsys):
    provider.reply = honest
    words = [*served, *make_scans(64)]
    assert call("programs.audit", *words, "dry_run=true") and not provider.requests and not Path("audit").exists()
    priced = int(re.search(r"Total +(\d+)", capsys.readouterr().out)[1])
    rows = audited(*words)
    assert {name: row["verdict"] for name, row in rows.items()} == dict.fromkeys(rows, "holds") and len(rows) == 11
    assert (rows["no_image"]["delta"], rows["no_image"]["flipped"], rows["mirror"]["n"]) == (-100, 1, 32)
    other = rows["other_image"]
    assert other["low"] < other["delta"] < other["high"] and other["grounded_accuracy"] == -other["delta"]
    assert priced == 64 * 2 + sum(row["n"] for row in rows.values())
    assert not Path("audit").stat().st_mode & 0o077
    provider.requests.clear()
    assert audited(*words, "checks=[mirror,hint]", "cache=false").keys() == {"mirror", "hint"} and not provider.requests


@slow
@pytest.mark.parametrize(
    ("habit", "count", "caught"),
    [
        (ignores_the_image, 24, "no_image,other_image,mirror"),
        (lambda request: "A", 12, "reorder"),
        (follows_the_hint, 8, "hint"),
        (reads_the_label, 8, "overlay"),
        (has_memorised, 16, "memory"),
    ],
)
def test_a_planted_habit_is_caught_by_its_check(provider, served, habit, count, caught):
    provider.reply = habit
    rows = audited(*served, *make_scans(count), f"checks=[{caught}]")
    assert {name: row["verdict"] for name, row in rows.items()} == dict.fromkeys(caught.split(","), "fails")
    assert rows.get("no_image", {}).get("grounded_accuracy", 0) == 0


@slow
def test_two_methods_stand_side_by_side_on_the_page_and_in_mlflow(provider, served, browser):
    copy_empty_store()
    provider.reply = lambda request: honest(request) if request.images else "<img src=x onerror=alert(1)>"
    words = [*served, *make_scans(4, options="", patient_name=""), "checks=[no_image,other_image,reorder]"]
    assert call(
        "programs.audit", *words, "--multirun", "method=blind,direct", "tracking.enabled=true", "tracking.traces=false"
    )
    rows = json.loads(Path("audit/audit.json").read_text())
    assert [(row["method"], row["verdict"]) for row in rows[2:4]] == [("blind", "skipped"), ("direct", "too_few")]
    assert rows[0]["grounded_delta"] is None and rows[3]["grounded_delta"] == rows[3]["grounded_accuracy"] > 0
    entries = Logged().runs
    parents = [entry.data.tags.get("mlflow.parentRunId") for entry in entries]
    assert parents == [None, *[entries[0].info.run_id] * 2, None, *[entries[3].info.run_id] * 2]
    page = browser.new_page()
    page.goto(Path("audit/audit.html").absolute().as_uri())
    page.click("#no_image summary")
    flipped = page.locator("#no_image article").first
    page.wait_for_function("() => document.querySelectorAll('#no_image img')[1].naturalWidth")
    assert flipped.locator("img").evaluate_all("own => own.map(image => image.naturalWidth)") == [64, 384]
    assert "Right: Liver" in flipped.inner_text() and "I cannot tell" in flipped.inner_text()
    assert "needs multiple-choice" in page.inner_text("#reorder") and ".png" not in page.content()


@slow
def test_a_cap_stops_it_and_failed_questions_are_not_taken_for_flips(provider, served):
    provider.reply = honest
    words = [*served, *make_scans(4), "checks=[hint]", "cache=false"]
    with pytest.raises(StopRun, match="max_calls=6"):
        call("programs.audit", *words, "max_calls=6")
    provider.reply = lambda request: Failure(400, "no")
    assert not call("programs.audit", *words)
    (row,) = json.loads(Path("audit/audit.json").read_text())
    assert (row["n"], row["n_left_out"], row["flipped"]) == (2, 2, 0)


@slow
def test_a_users_check_runs_on_a_volume_against_the_same_pictures_unchanged(provider, served, monkeypatch, workplace):
    pages = [Image.new("L", (16, 16), level) for level in (10, 90, 200)]
    pages[0].save("stack.tif", save_all=True, append_images=pages[1:])
    write_rows("questions.csv", [{"image": "stack.tif", "question": "How bright?", "answer": "dim"}])
    Path("my_checks.py").write_text(
        "def negative(question, changes):\n    return changes.redraw(question, lambda it: it.point(lambda v: 255 - v))"
        "\ndef broken(question, changes):\n    return question.scan"
    )
    monkeypatch.syspath_prepend(workplace)
    provider.reply = lambda request: "dim" if request.images[0].getpixel((0, 0)) < 128 else "bright"
    words = [*served, "dataset=file", "dataset.path=questions.csv", "method=direct", "out=audit", "cache=false", *QUIET]
    assert audited(*words, "checks=[my_checks.negative]")["negative"]["flipped"] == 1
    first, redrawn, changed = ([image.getpixel((0, 0)) for image in own.images] for own in provider.requests)
    assert len(first) == 3 and first == redrawn == [255 - level for level in changed]
    for name, message in [("my_checks.broken", "failed on question"), ("mine.x", "cannot be imp"), ("miror", "mirror")]:
        with pytest.raises(UserError, match=message):
            call("programs.audit", *words, f"checks=[{name}]")


@slow
def test_the_llm_rewords_unless_it_changes_the_meaning(provider, served):
    def reply(request):
        if request.model == "model":
            return honest(request)
        return (
            "What organ, in case 0, is most like number 0?" if "organ" in request.question else "Which side in case 9?"
        )

    provider.reply = reply
    assert audited(*served, *make_scans(2), "checks=reword", "reword=llm")["reword"]["n"] == 1
    assert provider.requests[-1].question.startswith("What organ, in case 0")


def changes_for(*questions):
    return Changes(questions, View(), 0, Path("images"), by_rules, None)


def asked(text, reference, id_="1", **fields):
    Image.new("L", (8, 8), int(id_)).save(f"{id_}.png")
    return Question(id_, f"{id_}.png", f"{id_}.png", text, reference, **fields)


@pytest.mark.parametrize(
    ("text", "reference", "mirrored"),
    [
        ("Where is the mass?", "Lower Left Lung", "Lower Right Lung"),
        ("Which is bigger, the left or the right kidney?", "right", "left"),
        ("病变在哪?", "左肺", "右肺"),
        ("Where is the mass?", "Left and right", None),
        ("What lies beside the left kidney?", "Left adrenal", None),
        ("Is it bright?", "Yes", None),
        ("Is the mass on the patient's left side?", "Yes", "no"),
        ("Is there fluid on the left?", "No", None),
        ("Which chamber is large?", "Left atrium", None),
    ],
)
def test_only_an_answer_that_is_one_side_is_mirrored(text, reference, mirrored):
    changed = checks.mirror(question := asked(text, reference), changes_for(question))
    assert (changed and changed.reference) == mirrored


def test_the_other_image_is_neither_the_patients_own_nor_a_copy():
    own, same, other = (asked("What?", "x", id_, patient=who) for id_, who in [("1", "P1"), ("2", "p1"), ("3", "P2")])
    Path("copy.png").write_bytes(Path("1.png").read_bytes())
    copy = Question("4", "copy.png", "copy.png", "What?", "x")
    assert checks.other_image(own, changes_for(own, same, copy, other)).path == "3.png"
    assert checks.other_image(own, changes_for(own, same, copy)) is None


def test_a_wrong_answer_suits_its_question():
    questions = [
        asked("Which organ is it?", "Liver", "1", alternatives=("Spleen",)),
        asked("Which organ is it?", "Spleen", "2"),
        asked("Which organ is it?", "Heart", "3"),
        asked("Is this CT or MRI?", "CT", "4"),
        asked("Is it normal?", "Yes", "5"),
    ]
    wrong = [changes_for(*questions).wrong_answer(own) for own in questions]
    assert (wrong[0], *wrong[3:]) == ("Heart", "MRI", "no")


@pytest.mark.parametrize("kind", checks.DEGRADATIONS)
@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_a_degraded_image_changes_and_keeps_a_small_finding(kind, mode):
    pixels = np.full((512, 512), 90, np.uint8)
    pixels[200:208, 300:308] = 130
    ImageOps.colorize(Image.fromarray(pixels), "black", "pink").convert(mode).save("scan.png")
    question = Question("1", "scan.png", "scan.png", "What?", "x")
    changes = Changes([question], View(), 0, Path("images"), by_rules, {"1": [{}]})
    before, after = (
        np.asarray(Image.open(own.path).convert("L"), float) for own in (question, kind(question, changes))
    )
    assert (before != after).any() and after[202:206, 302:306].mean() - after[:64].mean() > 20


@pytest.mark.parametrize(
    ("text", "reworded"),
    [
        ("What is the largest organ in the picture?", "Can you tell me the biggest organ in the image?"),
        ("A man coughs. Which lobe is shown?", "A man coughs. What lobe is displayed?"),
        ("Is there no fluid on the left?", "Do you see no fluid on the left?"),
        ("Is the lung healthy?", "Is, in your view, the lung healthy?"),
        ("Case 3: is there fluid?", "Case 3: do you see fluid?"),
        ("An 81-year-old man coughs", "At the age of 81, a man coughs"),
        ("这是什么器官?", None),
    ],
)
def test_rules_reword(text, reworded):
    assert by_rules(text) == reworded


@given(
    st.lists(st.sampled_from("What Which Is there left Right LEFT not 3 the image seen 左 . ?".split())).map(" ".join)
)
def test_rewording_keeps_sides_numbers_and_negations_and_mirroring_twice_changes_nothing(text):
    kept = [re.findall(r"left|Right|LEFT|not|3|左", own) for own in (text, by_rules(text) or text)]
    assert kept[0] == kept[1] and other_side(other_side(text)) == text


def finding(check, rights, comparisons=1, images=None, references=()):
    """`rights` has, for each question, whether it was right before, after and perhaps when sampled again."""
    pairs = []
    for number, own in enumerate(rights):
        question = Question(str(number), str(number % (images or len(rights))), "", "What?", "x")
        question = replace(question, reference=references[number]) if references else question
        pairs.append(Pair(*(Scored(question, "x" if right else "y", bool(right), [], {}) for right in own)))
    return Finding(check, comparisons, len(pairs), pairs)


@pytest.mark.parametrize(
    ("own", "verdict"),
    [
        (finding(checks.hint, [(1, 1)] * 20), "holds"),
        (finding(checks.hint, [(1, 1)] * 20, comparisons=11), "too_few"),
        (finding(checks.hint, [(1, 1)] * 200, images=4), "too_few"),
        (finding(checks.reorder, [(1, 0), (0, 1)] * 20), "fails"),
        (finding(checks.hint, [(1, 0, 0), (1, 1, 1)] * 20), "holds"),
        (finding(checks.no_image, [(1, 0), (0, 1), (1, 1), (1, 1)] * 40), "fails"),
        (finding(checks.no_image, [(1, 0)] * 20 + [(1, 1)] * 480, references=["yes"] * 20 + ["no"] * 480), "holds"),
        (finding(checks.no_image, [(0, 0)] * 20 + [(1, 1)] * 480, references=["yes"] * 20 + ["no"] * 480), "fails"),
        (finding(checks.none_of_these, [(0, 0)] * 50), "too_few"),
    ],
)
def test_verdicts_allow_for_their_number_for_clusters_and_for_sampling(own, verdict):
    assert own.verdict == verdict


def test_a_model_that_loses_nothing_is_seldom_said_to_look_at_the_image():
    draws = np.random.default_rng(0).random((100, 40, 2)) < 0.6
    assert sum(finding(checks.no_image, own.tolist()).verdict == "holds" for own in draws) <= 2
