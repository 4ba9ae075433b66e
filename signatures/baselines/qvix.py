"""QVix (Yang et al. 2023)."""

import dspy


class WritePreQuestions(dspy.Signature):
    """Here is a question about a medical image. Write exactly 4 numbered preliminary questions. Each is short and plain, concerns the visual context in the image, and gives a clue to the main question."""

    question: str = dspy.InputField()
    preliminary_questions: str = dspy.OutputField(desc="four numbered questions")


class AnswerAfterPreQuestions(dspy.Signature):
    """Answer the main question about this medical image, which comes after the preliminary ones."""

    image: dspy.Image = dspy.InputField()
    preliminary_questions: str = dspy.InputField()
    question: str = dspy.InputField()
    answer: str = dspy.OutputField(desc="your answer")
