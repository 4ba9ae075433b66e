"""Cantor (Gao et al. 2024) with the medical specialists as its modules."""

import dspy


class Decide(dspy.Signature):
    """Explain how the question should be approached and what the specialists would add. Give each specialist that is needed one concrete task. If none is needed, say so, and do not give the answer away."""

    image: dspy.Image = dspy.InputField()
    specialists: dict[str, str] = dspy.InputField()
    question: str = dspy.InputField()
    rationale: str = dspy.OutputField(desc="your approach")


class Execute(dspy.Signature):
    """You are the specialist named below. Carry out the task on this image."""

    image: dspy.Image = dspy.InputField()
    specialist: str = dspy.InputField()
    task: str = dspy.InputField()
    finding: str = dspy.OutputField(desc="what you found")


class Synthesize(dspy.Signature):
    """You are a medical expert at combining evidence. Reason in steps before you answer the question. Put your own knowledge first, since the supporting material may be wrong. Commit to an answer."""

    image: dspy.Image = dspy.InputField()
    supporting_material: dict[str, str] = dspy.InputField()
    question: str = dspy.InputField()
    rationale: str = dspy.OutputField(desc="your reasoning")
    answer: str = dspy.OutputField(desc="your answer")
