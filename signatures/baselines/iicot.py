"""Information-Instruction CoT, from the MC-CoT paper."""

import dspy


class WriteLayGuide(dspy.Signature):
    """You cannot see the image that the question is about. Write a detailed guide for a layperson: which features the image might show, and how to get from them to the answer. Put medical terms, above all those for appearance, into everyday words, as for a beginner. Do not guess the answer."""

    your_role: str = dspy.InputField(default="")
    question: str = dspy.InputField()
    guide: str = dspy.OutputField(desc="the guide")


class Analyse(dspy.Signature):
    """Apply the guide to the image, reasoning step by step towards the answer to the question. If the guide already holds the answer, you may repeat it."""

    image: dspy.Image = dspy.InputField()
    guide: str = dspy.InputField()
    question: str = dspy.InputField()
    analysis: str = dspy.OutputField(desc="your reasoning")


class AnswerFromAnalysis(dspy.Signature):
    """Give the answer to the question that follows from the analysis."""

    image: dspy.Image = dspy.InputField()
    analysis: str = dspy.InputField()
    question: str = dspy.InputField()
    answer: str = dspy.OutputField(desc="your answer")
