"""Flaw-Check CoT, from the MC-CoT paper."""

import dspy


class Draft(dspy.Signature):
    """Reason about the question using the image, and give a first answer."""

    image: dspy.Image = dspy.InputField()
    question: str = dspy.InputField()
    draft: str = dspy.OutputField(desc="reasoning and a first answer")


class CheckFacts(dspy.Signature):
    """Check whether the things that the draft mentions agree with what the image shows. Put any mismatch right, or say that there is none."""

    image: dspy.Image = dspy.InputField()
    question: str = dspy.InputField()
    draft: str = dspy.InputField()
    fact_check: str = dspy.OutputField(desc="the corrections")


class CheckReasoning(dspy.Signature):
    """This draft answers a question about a medical image. Correct any faulty inference, and point out background knowledge that it lacks, or say that it is sound."""

    question: str = dspy.InputField()
    draft: str = dspy.InputField()
    critique: str = dspy.OutputField(desc="the critique")


class Revise(dspy.Signature):
    """Redo the draft's reasoning and its answer to the question in the light of the fact check and the critique."""

    image: dspy.Image = dspy.InputField()
    draft: str = dspy.InputField()
    fact_check: str = dspy.InputField()
    critique: str = dspy.InputField()
    question: str = dspy.InputField()
    rationale: str = dspy.OutputField(desc="your reasoning")
    answer: str = dspy.OutputField(desc="your answer")
