"""Plan-and-Solve (Wang et al. 2023)."""

import dspy


class PlanAndSolve(dspy.Signature):
    """Work out what the question asks and draw up a plan for answering it. Then follow your plan, one step at a time."""

    image: dspy.Image = dspy.InputField()
    question: str = dspy.InputField()
    reasoning: str = dspy.OutputField(desc="the plan and its execution")


class ExtractAnswer(dspy.Signature):
    """State the conclusion that this reasoning reaches on the question."""

    image: dspy.Image = dspy.InputField()
    reasoning: str = dspy.InputField()
    question: str = dspy.InputField()
    answer: str = dspy.OutputField(desc="your answer")
