"""Multi-agent debate (Du et al. 2023)."""

import dspy


class OpenDebate(dspy.Signature):
    """Say briefly what in the image bears on the question, then answer it."""

    image: dspy.Image = dspy.InputField()
    question: str = dspy.InputField()
    rationale: str = dspy.OutputField(desc="your reasoning")
    answer: str = dspy.OutputField(desc="your answer")


class ReviseAnswer(dspy.Signature):
    """Others have answered the same question about this image. Check their views and your own against the image, then give your answer again, changed or not."""

    image: dspy.Image = dspy.InputField()
    your_last_view: str = dspy.InputField(default="")
    other_views: list[str] = dspy.InputField()
    question: str = dspy.InputField()
    rationale: str = dspy.OutputField(desc="your reasoning")
    answer: str = dspy.OutputField(desc="your answer")
