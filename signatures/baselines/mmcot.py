"""Multimodal-CoT (Zhang et al. 2023), prompted as in the MC-CoT authors' code."""

import dspy


class WriteRationale(dspy.Signature):
    """Reason thoroughly about the question, using the image. Do not state the final answer."""

    image: dspy.Image = dspy.InputField()
    question: str = dspy.InputField()
    rationale: str = dspy.OutputField(desc="your reasoning")


class AnswerFromRationale(dspy.Signature):
    """Give the answer to the question that follows from the rationale."""

    image: dspy.Image = dspy.InputField()
    rationale: str = dspy.InputField()
    question: str = dspy.InputField()
    answer: str = dspy.OutputField(desc="your answer")
