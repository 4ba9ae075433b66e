"""Replies as real models write them."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from backends.prompting.parsing import is_refusal, read_form
from backends.prompting.prompts import form_of
from signatures.judge import GradeAnswer
from signatures.mccot import AssignTasks, SynthesizeAnswer, with_tasks

ANSWER, GRADE, TASKS = map(form_of, (SynthesizeAnswer, GradeAnswer, with_tasks(AssignTasks, ["radiology", "anatomy"])))
LAYOUTS = [
    "Rationale: {}\nAnswer: {}",
    "**Rationale:** {}\n\n**Answer:** {}",
    "**Rationale**: {}\n**Final answer**: **{}**",
    "## Rationale\n{}\n## Answer\n{}",
    "```\nrationale: {}\nANSWER: {}\n```",
    "<think>Answer: no idea</think>\n- Rationale: {}\n- Answer: {}",
    "<rationale>{}</rationale><answer>{}</answer>",
    "{}\r\nAnswer: {}",
]
phrases = st.lists(
    st.sampled_from(["left", "lung", "3.5 cm", "T2-weighted", "(CT)", "No", "é", "answer"]), min_size=1, max_size=6
).map(" ".join)


@given(st.sampled_from(LAYOUTS), phrases, phrases)
def test_layouts(layout, rationale, answer):
    assert read_form(layout.format(rationale, answer), ANSWER) == {"rationale": rationale, "answer": answer}


@given(phrases, phrases)
def test_json(rationale, answer):
    values = {"rationale": rationale, "answer": answer}
    assert read_form(f"```json\n{json.dumps(values)}\n```", ANSWER) == values


@given(st.text('{}[]<>*#:`"\n 14aR'))
def test_no_text_raises(reply):
    for form in (ANSWER, GRADE, TASKS):
        assert set(read_form(reply, form)) <= {slot.name for slot in form}


@pytest.mark.parametrize(
    "reply", ["4", "**Result:** 4", "Result:[4]", "Result: 4/4", "It matches.\nResult: 4 - the same", '{"result": 4}']
)
def test_readable_grades(reply):
    assert read_form(reply, GRADE) == {"result": "4"}


@pytest.mark.parametrize(
    "reply", ["90", "Looks fine", "3 or 4", "3.5", "Result: 40", "2/10", "4 lesions are seen", "0", ""]
)
def test_unreadable_grades(reply):
    assert read_form(reply, GRADE) == {}


@pytest.mark.parametrize(
    ("task", "needed"),
    [
        ("None.", False),
        ("Not needed for this question", False),
        ("N/A", False),
        ("Nodule count.", True),
        ("Note the plane.", True),
        ("No more than two lesions? Count them.", True),
    ],
)
def test_not_needed_is_told_from_a_task(task, needed):
    assert read_form(f"Rationale: x\nRadiology Module: {task}\nAnatomy: none", TASKS)["radiology"] == (
        task if needed else None
    )


def test_refusals():
    assert is_refusal("I'm sorry, but I can't assist with that.") and not is_refusal("I cannot see a fracture.")
