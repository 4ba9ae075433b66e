"""A control: the LLM answers with no image."""

import dspy


class AnswerBlind(dspy.Signature):
    """This question is about a medical image that you cannot see. Give the likeliest answer all the same."""

    question: str = dspy.InputField()
    answer: str = dspy.OutputField(desc="your answer")
