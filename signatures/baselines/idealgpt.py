"""IdealGPT (You et al. 2023)."""

import dspy


class Summarize(dspy.Signature):
    """Sum up this picture briefly, in one paragraph."""

    image: dspy.Image = dspy.InputField()
    caption: str = dspy.OutputField(desc="the summary")


class AskSubQuestions(dspy.Signature):
    """You cannot see the image, and its caption may be inexact. Ask up to five sub-questions that are needed to settle the question. Each is short, simple and self-contained, and begins with "What". If evidence and an analysis are given, they fell short, so ask further sub-questions."""

    caption: str = dspy.InputField()
    evidence: list[str] = dspy.InputField()
    analysis: str = dspy.InputField(default="")
    question: str = dspy.InputField()
    sub_questions: list[str] = dspy.OutputField(desc="the new sub-questions")


class Look(dspy.Signature):
    """Give a short answer to the question about this image."""

    image: dspy.Image = dspy.InputField()
    question: str = dspy.InputField()
    answer: str = dspy.OutputField(desc="your answer")


class Reason(dspy.Signature):
    """Analyse the caption and the evidence about an image in one paragraph. Both may be wrong. Give the likeliest answer to the question, and say whether you are confident of it or unsure."""

    caption: str = dspy.InputField()
    evidence: list[str] = dspy.InputField()
    question: str = dspy.InputField()
    analysis: str = dspy.OutputField(desc="one paragraph")
    answer: str = dspy.OutputField(desc="the likeliest answer")
    confident: bool = dspy.OutputField(desc="Yes, or No if you are unsure")


class Conclude(dspy.Signature):
    """Analyse the caption and the evidence about an image in one paragraph. Both may be wrong. You may not be unsure: give your best guess at the answer to the question."""

    caption: str = dspy.InputField()
    evidence: list[str] = dspy.InputField()
    question: str = dspy.InputField()
    analysis: str = dspy.OutputField(desc="one paragraph")
    answer: str = dspy.OutputField(desc="your best guess")
