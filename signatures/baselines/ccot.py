"""Compositional chain of thought (Mitra et al. 2024)."""

import dspy


class WriteSceneGraph(dspy.Signature):
    """Write a scene graph of this image as JSON. Include the objects, their attributes and the relations among them, each only as far as it bears on the question."""

    image: dspy.Image = dspy.InputField()
    question: str = dspy.InputField()
    scene_graph: str = dspy.OutputField(desc="the graph")


class AnswerFromGraph(dspy.Signature):
    """Answer the question, drawing on both the image and its scene graph."""

    image: dspy.Image = dspy.InputField()
    scene_graph: str = dspy.InputField()
    question: str = dspy.InputField()
    answer: str = dspy.OutputField(desc="your answer")
