"""Whole studies in a run, with a model on loopback that answers from the pixels that it is sent."""

import json
import re
from pathlib import Path

import dspy
import numpy as np
import pytest
from PIL import Image

from backends.errors import UserError
from programs.benchmark.loopback import filler
from programs.build import load
from tests.commands import answers, run, write_rows
from tests.fakes import Failure
from tests.scans import GREEN, LABEL, body, ct, glass, holds, nifti, series, slide

pytestmark = pytest.mark.slow

QUESTION = "Is there a nodule?"
SEEN = "a bright spot"


def is_survey(request):
    return "Does this very" in request.prompt


def looks_for(colour):
    """As the vision model it reports the colour, and as the LLM it believes what was reported."""

    def reply(request):
        seen = any(holds(np.asarray(image), colour) for image in request.images)
        if request.images:
            return ("Yes" if seen else "No") + ("" if is_survey(request) else f", {SEEN if seen else 'nothing'}.")
        verdict = f"Yes, {SEEN}." if SEEN in request.prompt else "No."
        return re.sub(r"Filler \w+\.", verdict, filler(request.opening + request.prompt))

    return reply


def questions(*images, **columns):
    write_rows("questions.csv", [{"id": own, "image": own, "question": QUESTION, **columns} for own in images])
    return ["dataset=file", "dataset.path=questions.csv"]


@pytest.mark.parametrize("method", ["direct", "mccot"])
def test_a_lesion_is_found_anywhere_in_300_slices_and_none_in_a_clean_series(provider, served, method):
    provider.reply = looks_for(255)
    places = {"series": 138, "first.dcm": 1, "last.dcm": 300}
    series(head=body(lesion=138), WindowCenter=40, WindowWidth=400)
    files = [ct(body(lesion=places.get(name)), name) for name in ("first.dcm", "last.dcm", "clean.dcm")]
    assert run(*served, *questions("series", *files), f"method={method}")
    for name, result in answers().items():
        assert result["answer"].startswith("Yes") == (name in places), name
        assert result["scan"]["share"] == 1 and result["scan"]["surveyed"] == 60
        assert places[name] in result["scan"]["slices"] if name in places else not result["scan"]["marked"]
        assert [step["stage"] for step in result["steps"]].count("survey") == 60
    assert any("131-135, 136-140, 141-145" in request.prompt for request in provider.requests)


@pytest.mark.parametrize("method", ["direct", "mccot"])
def test_a_patch_is_found_in_a_slide_and_its_label_is_never_sent(provider, served, method):
    provider.reply = looks_for(GREEN)
    Path(slide(glass(4096, 2048))).rename("clean.svs")
    assert run(*served, *questions(slide(glass(4096, 2048, patch=(900, 1700))), "clean.svs"), f"method={method}")
    marked, clean = answers()["svs.tif"], answers()["clean.svs"]
    assert marked["answer"].startswith("Yes") and not clean["answer"].startswith("Yes")
    assert marked["scan"]["tiles"][-1] == {"region": [768, 1536, 768, 512], "downsample": 1, "magnification": 40}
    assert not any(holds(np.asarray(image), LABEL) for request in provider.requests for image in request.images)


def test_methods_share_the_survey_and_a_users_method_gets_it(provider, served):
    provider.reply = looks_for(255)
    volume = ct(body(60, lesion=33))
    shown = load(*served, "method=direct")(volume, QUESTION).record["scan"]
    provider.requests.clear()
    own = load(*served, method=dspy.Predict("image, question -> answer"))(volume, QUESTION)
    assert own.record["scan"] == shown and 33 in shown["slices"] and not any(map(is_survey, provider.requests))


def test_a_prompt_variant_rewords_the_survey(provider, served):
    provider.reply = lambda request: "No"
    steps = load(*served, "method=direct", "+prompts.survey=Anything odd")(ct(body(45)), QUESTION).steps
    assert ["Anything odd" in step.prompt for step in steps] == [True] * 9 + [False]


def test_a_slab_that_could_not_be_looked_at_fails_the_question(provider, served):
    sees = looks_for(255)
    provider.reply = lambda request: Failure(400) if sees(request).startswith("Yes") else sees(request)
    assert not run(*served, *questions(ct(body(60, lesion=33))), "method=direct")
    assert answers()["ct.dcm"]["error"] and not answers()["ct.dcm"]["answer"]


def test_a_reply_that_cannot_be_read_is_counted_and_its_slab_is_shown(provider, served):
    sees = looks_for(255)
    provider.reply = lambda own: "Hmm." if "Yes" in sees(own) and len(own.images) == 1 else sees(own)
    record = load(*served, "method=direct")(ct(body(60, lesion=33)), QUESTION).record
    assert record["answer"].startswith("Yes") and record["scan"]["unread"] and not record["scan"]["marked"]


def test_a_reply_in_plain_words_counts(provider, served):
    sees = looks_for(255)
    provider.reply = lambda request: "There is a nodule." if "Yes" in sees(request) else "There is no nodule."
    scan = load(*served, "method=direct")(ct(body(60, lesion=33)), QUESTION).record["scan"]
    assert (scan["marked"], scan["unread"]) == (3, 0) and 33 in scan["slices"]


@pytest.mark.parametrize("clean", ["The slice shows nothing abnormal.", "Normal study. The lungs are clear."])
def test_a_description_is_shown_before_those_that_report_nothing(provider, served, clean):
    sees = looks_for(255)
    provider.reply = lambda request: "A round lesion with no calcium." if "Yes" in sees(request) else clean
    scan = load(*served, "method=direct")(ct(body(60, lesion=33)), QUESTION).record["scan"]
    assert (scan["unread"], scan["share"]) == (3, 1) and 33 in scan["slices"]


def test_slabs_whose_replies_cannot_be_read_do_not_count_as_looked_at(provider, served):
    provider.reply = lambda request: "Hmm."
    scan = load(*served, "method=direct")(ct(body(100)), QUESTION).record["scan"]
    assert (scan["unread"], scan["share"]) == (20, 8 / 20)


def test_a_mask_picks_the_slices_and_a_redrawn_one_is_asked_about_again(provider, served):
    words = [*served, "method=direct"]
    for place in (10, 50):
        mask = nifti("mask.nii", head=np.uint8(body(60, lesion=place) > 0))
        assert run(*words, *questions(nifti(head=body(60)), mask=mask))
        assert place in answers()["head.nii.gz"]["scan"]["slices"]
    assert run(*words, "dataset=file", "dataset.path=questions.csv", "cache=false")
    assert len(provider.requests) == 2 and "outlined in red" in provider.requests[0].prompt
    assert holds(np.asarray(provider.requests[0].images[3]), (255, 0, 0))


def test_a_run_from_before_the_survey_resumes_with_the_slices_it_began_with(provider, served):
    words = [*served, *questions(ct(body(60)), nifti(head=body(60))), "method=direct"]
    assert run(*words, "image.survey=false")
    before, manifest = answers(), json.loads(Path("run/run.json").read_text())
    del manifest["settings"]["image"]["survey"], manifest["identity"]["image"]["survey"]
    Path("run/run.json").write_text(json.dumps(manifest))
    Path("run/answers.jsonl").write_text(json.dumps(before["ct.dcm"]) + "\n")
    assert run(*words) and not any(map(is_survey, provider.requests))
    assert answers()["head.nii.gz"]["scan"]["slices"] == [8, 23, 38, 53] and answers()["ct.dcm"] == before["ct.dcm"]
    with pytest.raises(UserError, match="image.survey"):
        run(*words, "image.survey=true")


def test_a_record_holds_all_that_a_method_returns(served, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    Path("sure.py").write_text("def sure(image, question):\n    return dict(answer='No', confidence=0.75, size=3)\n")
    Image.new("L", (9, 9)).save("flat.png")
    assert run(*served, *questions("flat.png"), "method._target_=sure.sure")
    stored = [answers()["flat.png"][key] for key in ("confidence", "probability", "confidence_from", "outputs")]
    assert stored == [0.75, 0.25, "method", {"size": 3}]


def test_a_dry_run_counts_the_calls_that_are_then_made(provider, served, capsys):
    provider.reply = lambda request: "No"
    Image.new("L", (9, 9)).save("flat.png")
    words = [*served, *questions(ct(body(60)), nifti(head=body(45)), "flat.png"), "method=direct", "confidence=samples"]
    assert run(*words, "dry_run=true") and not provider.requests
    assert re.search(r"Total\W+3\W+39\b", capsys.readouterr().out) and run(*words)
    assert sum(len(result["steps"]) for result in answers().values()) == 12 + 9 + 3 * 6
