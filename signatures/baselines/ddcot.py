"""Duty-Distinct CoT (Zheng et al. 2023)."""

import dspy


class Decompose(dspy.Signature):
    """The question is about an image that you cannot see. Consider what must be known first, and split the question fully into the sub-questions that are needed. Answer each very briefly from general knowledge. Where that needs the image, answer "Uncertain": lacking information is normal. End with a tentative answer."""

    question: str = dspy.InputField()
    sub_questions: list[str] = dspy.OutputField(desc="the sub-questions")
    sub_answers: list[str] = dspy.OutputField(desc="an answer to each sub-question")
    answer: str = dspy.OutputField(desc="a tentative answer")


class Look(dspy.Signature):
    """Answer the question about this image."""

    image: dspy.Image = dspy.InputField()
    question: str = dspy.InputField()
    answer: str = dspy.OutputField(desc="your answer")


class Integrate(dspy.Signature):
    """You are a teacher, for whom the rationale matters most. Reason in steps from the sub-questions and their answers to an answer to the question. Some of them may be wrong, so use only the sound ones."""

    sub_answers: list[str] = dspy.InputField()
    question: str = dspy.InputField()
    rationale: str = dspy.OutputField(desc="your reasoning")
    answer: str = dspy.OutputField(desc="your answer")
