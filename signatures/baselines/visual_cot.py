"""Visual CoT (Shao et al. 2024)."""

import dspy


class LocateRegion(dspy.Signature):
    """Give one box around the area of the image that helps most with the question. Write four decimals from 0 to 1 in square brackets, in the order left, top, right, bottom."""

    image: dspy.Image = dspy.InputField()
    question: str = dspy.InputField()
    box: str = dspy.OutputField(desc="the box")


BOX_LEADS = {"box": "[left, top, right, bottom] = [0."}
"""Dictated to small local models, which otherwise answer the question instead."""


class AnswerFromCrop(dspy.Signature):
    """You are shown a whole image and then a close-up of the box. Use both views to answer the question."""

    image: dspy.Image = dspy.InputField()
    crop: dspy.Image | None = dspy.InputField(default=None)
    box: str = dspy.InputField()
    question: str = dspy.InputField()
    answer: str = dspy.OutputField(desc="your answer")
