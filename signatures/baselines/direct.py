"""The MLLM alone, called Only in the paper."""

import dspy


class AnswerDirectly(dspy.Signature):
    """Answer the question directly, going by what the image shows."""

    image: dspy.Image = dspy.InputField()
    question: str = dspy.InputField()
    answer: str = dspy.OutputField(desc="your answer")
