"""The stages that `mccot_adaptive` adds or changes."""

import dspy


class FirstLook(dspy.Signature):
    """Answer the question in a word or a short phrase."""

    image: dspy.Image = dspy.InputField()
    question: str = dspy.InputField()
    answer: str = dspy.OutputField(desc="your answer")


class WeighFirstAnswer(dspy.Signature):
    """You are a medical expert. A model that saw the image gave a first answer. Keep it unless the caption or the findings give a better one. Answer the question in a word or a short phrase."""

    findings: dict[str, str] = dspy.InputField()
    caption: str = dspy.InputField(default="")
    patient_history: str = dspy.InputField(default="")
    question: str = dspy.InputField()
    first_answer: str = dspy.InputField()
    rationale: str = dspy.OutputField(desc="your reasoning, in one sentence")
    answer: str = dspy.OutputField(desc="your answer")
