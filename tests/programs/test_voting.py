"""Self-consistency and debate."""

import pytest
from PIL import Image

from programs.build import load
from programs.query import Query
from programs.voting import meaning

IMAGE = Image.new("L", (20, 20), 90)


@pytest.mark.parametrize(
    "question, same, other",
    [
        ("Which organ is largest?", ["Lungs", "The largest organ is the lung.", "Answer: lung"], "Liver"),
        ("Is there an effusion?", ["No", "No, there is none."], "Yes"),
        ("Left lung or right lung?", ["It is the left lung.", "Left lung"], "Right lung"),
        ("What is the diagnosis?", ["no pneumonia", "There is no pneumonia."], "Pneumonia"),
        ("How many kidneys?", ["2", "There are two kidneys."], "1"),
    ],
)
def test_equal_meanings_count_together(question, same, other):
    meanings = {meaning(answer, Query(question)) for answer in same}
    assert len(meanings) == 1 and meaning(other, Query(question)) not in meanings


def test_the_commonest_meaning_wins_and_the_samples_are_kept(provider, served):
    replies = iter(["Liver", "The lungs.", "I'm sorry, I cannot help with that.", "", "It is the lung"])
    provider.reply = lambda request: next(replies)
    prediction = load(*served, "method=self_consistency")(IMAGE, "Which organ?")
    assert "lung" in prediction.answer and prediction.confidence == 0.4 and len(prediction.steps) == 5
    assert len({request.body["seed"] for request in provider.requests}) == 5
    assert {request.body["temperature"] for request in provider.requests} == {0.7}


def test_any_method_can_be_wrapped_and_votes_on_letters(provider, served):
    replies = iter(["(b)", "A", "MRI"])
    provider.reply = lambda request: next(replies) if "letter" in request.prompt else None
    program = load(*served, "method=self_consistency", "method.wraps=mmcot", "method.samples=3")
    prediction = program(IMAGE, "Which kind?", options=["CT", "MRI"])
    assert prediction.answer in ("(b)", "MRI") and len(provider.requests) == 6
    assert program(IMAGE, "Which kind?", options=["CT", "MRI"]).answer == prediction.answer


def test_agents_revise_after_reading_the_others(provider, served):
    def reply(request):
        said = "Lung" if "Other views" in request.prompt else f"view{request.body['seed']}"
        return f"Rationale: Seen.\nAnswer: {said}"

    provider.reply = reply
    prediction = load(*served, "method=debate")(IMAGE, "Which organ?")
    opening, revising = prediction.steps[:3], prediction.steps[3:]
    assert prediction.answer == "Lung" and prediction.confidence == 1 and len(revising) == 3
    views = [step.reply.split()[-1] for step in opening]
    for own, step in zip(views, revising, strict=True):
        assert f"Your last view: Seen. Answer: {own}" in step.prompt and all(view in step.prompt for view in views)
