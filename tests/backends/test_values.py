"""Inputs reach the prompt, and outputs come back, whatever their type."""

from enum import Enum
from typing import Literal

import dspy
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from backends.budget import Budget
from backends.cache import ReplyCache
from backends.errors import CallFailed
from backends.prompting.adapter import PlainAdapter
from backends.prompting.prompts import transcript
from backends.roles import open_model
from eval.config import Config
from eval.settings import compose


class Side(Enum):
    LEFT = "left"
    RIGHT = "right"


class Box(pydantic.BaseModel):
    left: int


def giving(kind, **limits):
    return dspy.Signature({"question": (str, dspy.InputField()), "value": (kind, dspy.OutputField(**limits))})


WHOLE, REAL = giving(int), giving(float)


@pytest.mark.parametrize("value, text", [(False, "No"), (0, "0"), (0.0, "0.0"), ([0], "1. 0"), (Side.LEFT, "left")])
def test_a_falsy_input_is_sent(value, text):
    prompt = transcript(
        PlainAdapter().format(dspy.Signature("given, unset -> answer"), [], {"given": value, "unset": ""})
    )
    assert " ".join(prompt.split()).endswith(f"Given: {text}") and "Unset" not in prompt


@pytest.mark.parametrize(
    "kind, reply, value",
    [
        (int, "There are 3 lesions.", 3),
        (int, "Value: **two**", 2),
        (int, "1,200", 1200),
        (int, "On T2, 0.", 0),
        (float, "about −.5 cm", -0.5),
        (int | None, "Value: none", None),
        (int | None, "Value: 0", 0),
        (bool, "No lesion is seen.", False),
        (bool, "Yes it does", True),
        (bool, "Yes, no doubt", True),
        (bool | None, "Value: No", False),
        (bool | None, "Value: none", None),
        (list[int], "Value: [1, 2]", [1, 2]),
        (list[float], "Value:\n1. 2.5 cm\n2. 3 cm", [2.5, 3.0]),
        (Side, "Value: Left", Side.LEFT),
        (Literal[1, 2], "2", 2),
        (dict[str, int], '```json\n{"a": 1}\n```', {"a": 1}),
        (Box, '{"left": "4"}', Box(left=4)),
    ],
)
def test_an_output_has_its_type(kind, reply, value):
    parsed = PlainAdapter().parse(giving(kind), reply)["value"]
    assert parsed == value and type(parsed) is type(value)


@pytest.mark.parametrize("reply", ["2 or 3", "many", "2.5", "11"])
def test_a_number_is_never_guessed(reply):
    with pytest.raises(CallFailed, match="unreadable"):
        PlainAdapter().parse(giving(int, le=10), reply)


@given(
    st.integers(-(10**9), 10**9), st.floats(allow_nan=False, allow_infinity=False), st.sampled_from(["{}", "It is {}."])
)
def test_numbers_survive(whole, real, frame):
    assert PlainAdapter().parse(WHOLE, frame.format(f"{whole:,}"))["value"] == whole
    assert PlainAdapter().parse(REAL, frame.format(real))["value"] == real


def test_the_type_is_asked_for_and_a_misfit_is_not_cached(provider):
    config = compose(Config, provider.plays("llm")).llm
    replies = iter(["several", "4"])
    provider.reply = lambda request: next(replies)
    with open_model("llm", config, ReplyCache(), Budget()).active():
        with pytest.raises(CallFailed):
            dspy.Predict(WHOLE)(question="How many?")
        assert dspy.Predict(WHOLE)(question="How many?").value == 4
    assert "a whole number" in provider.requests[0].prompt
