"""Near copies, among images that all have one outline, as chests do."""

import io
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from eval.near_copies import Sketches, sketches
from tests.commands import answers, metrics, run, write_rows
from tests.near_copies import copy_of, scan

SKETCHES = [sketches([scan(number)]) for number in range(80)]
KNOWN = Sketches(set().union(*SKETCHES))


@settings(max_examples=15)
@given(st.integers(0, 79), st.tuples(*[st.floats(0, 0.1)] * 4), st.floats(0.4, 2), st.integers(40, 95))
def test_a_copy_finds_its_original_alone_and_the_original_its_copy(number, crop, scale, quality):
    copy = Image.open(io.BytesIO(copy_of(scan(number), crop, scale, quality)))
    assert KNOWN.matching([copy]) == SKETCHES[number]
    assert Sketches(sketches([copy])).matching([scan(number).convert("RGB")])


def test_other_scans_and_plain_drawings_are_no_copies():
    assert not KNOWN.matching([*map(scan, range(100, 105)), Image.new("L", (1, 1))])
    ImageDraw.Draw(disc := Image.new("L", (200, 200))).ellipse((70, 70, 130, 130), 200)
    assert not sketches([disc, Image.new("RGB", (9, 9), "red")]) and not Sketches([]).matching([disc])


@pytest.mark.slow
def test_copies_of_real_scans_are_found(data):
    draws = np.random.default_rng(0)
    scans = [Image.open(file) for file in sorted(data.glob("vqa-rad/*/*.jpg"))[:20]]
    known = Sketches(sketches(scans))
    for own in scans:
        copy = Image.open(io.BytesIO(copy_of(own, draws.uniform(0, 0.1, 4))))
        assert known.matching([copy]) == sketches([own]) != set()


@pytest.mark.slow
def test_a_solved_case_on_a_near_copy_is_left_out_and_counted(monkeypatch):
    for name in ("embed_images", "embed_texts"):
        monkeypatch.setattr(f"backends.local.encoders.{name}", lambda _, batch: np.ones((len(batch), 1), np.float32))
    monkeypatch.setattr("programs.cases.loading.resolve_revision", lambda name: "1")
    for number in range(4):
        scan(number).save(f"{number}.png")
    Path("copy.jpg").write_bytes(copy_of(scan(2)))
    solved = [{"id": f"solved{n}", "image": f"{n}.png", "question": "What?", "answer": f"organ{n}"} for n in range(4)]
    write_rows("solved.csv", solved)
    write_rows("asked.csv", [{"id": "asked", "image": "copy.jpg", "question": "What?", "answer": "organ2"}])
    assert run("dataset=file", "dataset.path=asked.csv", "cases.path=solved.csv", "method=nearest_cases")
    assert answers()["asked"]["cases_left_out"] == ["solved2"] and metrics()["n_cases_left_out"] == 1
    assert metrics()["exact"] == 0
