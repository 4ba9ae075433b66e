"""Question-driven captions (Özdemir and Akagündüz 2024)."""

import dspy


class CaptionFromKeywords(dspy.Signature):
    """Describe this picture. Take the keywords into account if there are any, and otherwise give a general description."""

    image: dspy.Image = dspy.InputField()
    keywords: str = dspy.InputField(default="")
    caption: str = dspy.OutputField(desc="the description")


class AnswerFromCaption(dspy.Signature):
    """Answer the question from the caption of an image, in a form that suits this kind of question. Use two words at most."""

    caption: str = dspy.InputField()
    question: str = dspy.InputField()
    answer: str = dspy.OutputField(desc="your answer")
