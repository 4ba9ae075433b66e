"""Solved cases. Encoders that read a grey level and a first word stand in, but for one test with the real ones."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from backends.errors import UserError
from backends.imaging.images import View, render_slices
from eval.loaders.demo import demo_image
from programs.benchmark.loopback import completion
from programs.build import load
from programs.cases.index import Index
from programs.cases.vote import Thresholds, Vote
from tests.commands import answers, call, metrics, run, write_rows
from tests.scans import dicom

CASES = ["cases.path=solved.csv"]


@pytest.fixture
def encoded(monkeypatch):
    seen = []

    def turned(angles):
        seen.extend(angles)
        return np.array([[np.cos(angle), np.sin(angle)] for angle in angles], np.float32)

    def images(encoder, batch):
        return turned([image.getpixel((0, 0)) / 80 for image in batch])

    monkeypatch.setattr("backends.local.encoders.embed_images", images)
    monkeypatch.setattr(
        "backends.local.encoders.embed_texts", lambda _, batch: turned([len(own.split()[0]) for own in batch])
    )
    monkeypatch.setattr("programs.cases.loading.resolve_revision", lambda name: "1")
    return seen


def write(file, rows):
    for level, *_ in rows:
        Image.new("L", (20, 20), level).save(f"{file}{level}.png")
    cells = [
        {
            "id": f"{file}{level}",
            "image": f"{file}{level}.png",
            "question": "Which organ?",
            "answer": answer,
            "patient": patient,
        }
        for level, answer, patient in rows
    ]
    write_rows(f"{file}.csv", cells)
    return ["dataset=file", f"dataset.path={file}.csv"]


@pytest.fixture
def solved(encoded):
    agreeing = [(level, "Lungs" if level == 12 else "Lung", f"p{level}") for level in range(10, 22, 2)]
    write("solved", [*agreeing, *((100 + 2 * n, f"organ{n}", f"q{n}") for n in range(6))])


def test_agreeing_cases_stand_others_are_evidence_and_far_ones_are_silent(provider, served, solved):
    dataset = write("asked", [(15, "Lung", "x"), (105, "Liver", "y"), (240, "Skin", "z")])
    assert run(*served, *dataset, *CASES, "method=mccot_cases")
    agreed, disputed, far = (answers()[f"asked{level}"] for level in (15, 105, 240))
    assert agreed["answer"] == "Lung" and not agreed["steps"] and "Case solved14" in agreed["rationale"]
    assert [case["id"] for case in disputed["cases"]] == ["solved104", "solved106", "solved102"]
    assert disputed["steps"][0]["specialist"] == "archive" and "organ2" in disputed["steps"][-1]["prompt"]
    (compared,) = [request for request in provider.requests if len(request.images) > 1]
    assert [image.getpixel((0, 0)) for image in compared.images] == [104, 106, 105]
    assert far["cases"] == [] and far["steps"] and not any("Solved cases" in step["prompt"] for step in far["steps"])
    assert json.loads(Path("run/run.json").read_text())["labels"]["cases"] == "solved"


def test_a_model_that_takes_one_image_gets_the_cases_as_text(provider, served, solved):
    program = load(*served, *CASES, "method=mccot_cases", "method.consult=false", "model.max_images=1")
    alone, beside = program(Image.new("L", (20, 20), 105), "Which organ?").steps
    assert "organ2" not in alone.prompt and "organ2" in beside.prompt
    assert [image.size for image in provider.requests[-1].images] == [(20, 20)]


@pytest.mark.parametrize(("logprob", "stages"), [(-0.1, ["direct"]), (-2.0, ["direct", "compare_cases"])])
def test_a_model_with_the_last_word_sees_cases_only_if_it_is_unsure(provider, served, solved, logprob, stages):
    tokens = {"content": [{"token": "Liver", "logprob": logprob, "bytes": None, "top_logprobs": []}]}
    provider.reply = lambda request: completion("Liver", request.prompt, logprobs=tokens)
    found = load(*served, *CASES, "method=mccot_cases", "method.consult=false")(
        Image.new("L", (9, 9), 105), "Which organ?"
    )
    assert [step.stage for step in found.steps] == stages and len(found.cases) == 3


def test_yes_and_no_are_no_evidence_for_an_open_question(served, encoded):
    write("solved", [(level, "No", level) for level in range(10, 22, 2)])
    program, image = load(*served, *CASES, "method=mccot_cases"), Image.new("L", (20, 20), 15)
    assert program(image, "Could this be a cyst?").answer == "No"
    assert program(image, "Where is the cyst?").cases == []


def test_the_same_pixels_or_patient_are_never_used_and_are_counted(solved):
    dataset = write("asked", [(104, "organ2", "x"), (107, "organ3", "q3")])
    assert run(*dataset, *CASES, "method=nearest_cases", "dataset.cluster=patient")
    assert [answers()[id_]["cases_left_out"] for id_ in ("asked104", "asked107")] == [["solved104"], ["solved106"]]
    assert metrics()["exact"] == 0 and metrics()["n_cases_left_out"] == 2


def test_the_archive_is_part_of_the_identity_and_is_encoded_once(solved, encoded):
    words = [*write("asked", [(15, "Lung", "x")]), *CASES, "method=nearest_cases"]
    assert run(*words)
    encoded.clear()
    assert run(*words, "out=again") and not encoded
    Image.new("L", (20, 20), 99).save("solved100.png")
    with pytest.raises(UserError, match="cases.content"):
        run(*words)
    with pytest.raises(UserError, match="needs solved cases"):
        run(*words[:2], "method=nearest_cases")


def test_a_case_with_burned_in_text_is_not_sent_to_a_remote_model(provider, served, encoded, monkeypatch):
    dicom(np.arange(400, dtype=np.uint16).reshape(20, 20), "case.dcm", BurnedInAnnotation="YES")
    write_rows("solved.csv", [{"image": "case.dcm", "question": "Which organ?", "answer": "Lung"}])
    monkeypatch.setattr("backends.routed.engine.is_loopback", lambda address: False)
    words = [*served, *CASES, "method=mccot_cases"]
    with pytest.raises(UserError, match="case.dcm .*send_burned_in"):
        run(*words, *write("new", [(10, "Lung", "p")]))
    with pytest.raises(UserError, match="case.dcm .*send_burned_in"):
        load(*words)
    assert load(*words, "method.images=0") and not provider.requests
    assert not Path("cache/cases.db").stat().st_mode & 0o077


def test_a_vote_is_held_to_the_options(solved):
    program = load(*CASES, "method=nearest_cases")
    assert program(Image.new("L", (20, 20), 15), "Which organ?", options=["Liver", "lung"]).answer == "(B) lung"


@given(st.integers(0, 1000), st.integers(1, 600), st.sampled_from([0.0, 1.0]))
def test_the_look_up_equals_a_full_search(seed, count, weight):
    random = np.random.default_rng(seed)
    images, texts = (
        own / np.linalg.norm(own, axis=1, keepdims=True) for own in random.normal(size=(2, count + 1, 3)).astype("f")
    )
    rows, barred = np.arange(count), list(range(0, count, 7))
    found = Index((images, rows), (texts, rows), [()] * count, weight).nearest(images[-1], texts[-1], barred, 5)
    full = np.delete(texts[:-1] @ texts[-1] + weight * images[:-1] @ images[-1], barred)
    assert [nearness for _, nearness in found] == pytest.approx(sorted(full, reverse=True)[:5], abs=1e-4)


def test_votes_stand_only_where_the_archive_shows_that_they_hold():
    sound = [(Vote("a1", 1.0, 1.9 + n / 1000), "a1") for n in range(20)]
    unsound = [(Vote("a1", 1.0, 1.5 + n / 1000), "b2") for n in range(20)]
    chosen = Thresholds.choose(sound + unsound, 0.5)
    assert chosen.lets_stand(Vote("", 1.0, 1.85)) and not chosen.lets_stand(Vote("", 1.0, 1.6)) and chosen.near < 1.5
    lucky = [(Vote("Yes", 1.0, 1.5), "yes" if n % 5 < 3 else "no") for n in range(200)]
    assert Thresholds.choose(sound + unsound + lucky, 0.5).open == chosen.open
    assert not any(Thresholds.choose(unsound, 0.5).lets_stand(vote) for vote, _ in unsound)


@pytest.mark.slow
def test_ask_with_the_real_encoders(capsys):
    shutil.copy(demo_image("CT_small.dcm"), "ct.dcm")
    Image.effect_noise((64, 64), 60).save("noise.png")
    render_slices("ct.dcm", View())[0][0].rotate(3).save("turned.png")
    rows = [("turned.png", "Which modality is this?", "CT"), ("noise.png", "Which modality is this?", "Noise")]
    rows.append(("turned.png", "Where is the lesion?", "Nowhere"))
    write_rows("solved.csv", [dict(zip(("image", "question", "answer"), row, strict=True)) for row in rows])
    assert call("programs.ask", "ct.dcm", "What kind of imaging modality is used?", *CASES, "method=nearest_cases")
    assert "Answer: CT" in capsys.readouterr().out.splitlines()[-2]
