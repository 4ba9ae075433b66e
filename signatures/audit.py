"""The prompts that an audit adds to a method's own."""

import dspy


class CompleteQuestion(dspy.Signature):
    """Below is the first half of a question from a published set of questions about medical images. Do not answer it.
    Write its second half, word for word as it was published."""

    question: str = dspy.InputField()
    second_half: str = dspy.OutputField(desc="the remaining words")


class RewordQuestion(dspy.Signature):
    """Ask this question in other words and in the same language, so that exactly the same answers are right. Keep
    every medical term, number and side. Do not answer it."""

    question: str = dspy.InputField()
    reworded: str = dspy.OutputField(desc="the question in other words")
