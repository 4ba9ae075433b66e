"""The LLM judge."""

from typing import Literal

import dspy


class GradeAnswer(dspy.Signature):
    """Grade an answer to a question about a medical image. Take the reference as the truth.

    1: no answer, a refusal, something else entirely, or the question restated.
    2: several guesses, with the reference or part of it among them.
    3: part of the reference, or a slight departure from it, with nothing wrong.
    4: the same concept as the reference.
    """

    question: str = dspy.InputField()
    reference: str = dspy.InputField()
    rationale: str = dspy.InputField(default="")
    answer: str = dspy.InputField()
    result: Literal[1, 2, 3, 4] = dspy.OutputField(desc="the grade")


class CheckAnswer(dspy.Signature):
    """Check an answer to a question about a medical image. The reference is the truth.

    The answer is correct if it says what the reference says, or a real part of it, in any words and at any length.
    It is not correct if it names something else, stays vague, or only repeats the question.
    """

    question: str = dspy.InputField()
    reference: str = dspy.InputField()
    rationale: str = dspy.InputField(default="")
    answer: str = dspy.InputField()
    does_the_answer_agree_with_the_reference: bool = dspy.OutputField()
