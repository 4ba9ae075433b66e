"""The five stages of MC-CoT (Wei et al. 2024). They ask for what the authors' prompts ask for, in our own words."""

from collections.abc import Iterable

import dspy


class DescribeImage(dspy.Signature):
    """Describe in detail what this picture shows that bears on the question: brightness, colour, shapes and positions. Report only what is visible. Add no general knowledge and draw no conclusion, not even about the body part."""

    image: dspy.Image = dspy.InputField()
    question: str = dspy.InputField()
    caption: str = dspy.OutputField(desc="what is visible")


class AssignTasks(dspy.Signature):
    """You lead specialists who can look at a medical image. First plan how the caption and the specialists will lead to an answer. The caption may be incomplete. Then give each specialist that is needed one concrete task."""

    specialists: dict[str, str] = dspy.InputField()
    caption: str = dspy.InputField(default="")
    patient_history: str = dspy.InputField(default="")
    question: str = dspy.InputField()
    rationale: str = dspy.OutputField(desc="your plan")


ASSIGN_LEADS = {
    "rationale": "To answer the question,",
    "task": "Identify",
    "shortlist": 'The question "{question}" is a question of',
}
"""Dictated to small local models, which otherwise copy the list of specialists instead of planning."""


def with_tasks(signature: type[dspy.Signature], specialists: Iterable[str]) -> type[dspy.Signature]:
    """`signature` with a further output for each specialist: its task, or None."""
    for name in specialists:
        signature = signature.append(name, dspy.OutputField(desc=f"the task for {name}"), str | None)
    return signature


class WriteGuide(dspy.Signature):
    """You cannot see the medical image. From your medical knowledge, tell a beginner which features may appear in it and how to get from them to the result of the task. Put medical terms, above all those for appearance, into everyday words. Do not guess the answer."""

    question: str = dspy.InputField()
    task: str = dspy.InputField()
    guide: str = dspy.OutputField(desc="what to look for, and what it means")


GUIDE_LEADS = {"guide": "To find out, look at"}
"""Dictated to small local models, which otherwise guess the answer or repeat the task."""


class ObserveImage(dspy.Signature):
    """Look at the image and respond to the task in detail, following the guide if there is one."""

    image: dspy.Image = dspy.InputField()
    guide: str = dspy.InputField(default="")
    task: str = dspy.InputField()
    finding: str = dspy.OutputField(desc="what you found")


class SynthesizeAnswer(dspy.Signature):
    """You are a medical expert who combines evidence about an image. Reason in steps before you answer the question. Put your own knowledge first, since the findings may be wrong. Commit to one answer."""

    caption: str = dspy.InputField(default="")
    findings: dict[str, str] = dspy.InputField()
    patient_history: str = dspy.InputField(default="")
    question: str = dspy.InputField()
    rationale: str = dspy.OutputField(desc="your reasoning")
    answer: str = dspy.OutputField(desc="your answer")


SynthesizeWithImage = SynthesizeAnswer.prepend("image", dspy.InputField(), dspy.Image)
