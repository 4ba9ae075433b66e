"""Compositional CoT: a scene graph, handed on unparsed, then the answer."""

import dspy

from backends.roles import MLLM
from programs.method import Method
from programs.query import Query
from programs.stage import Stage
from signatures.baselines.ccot import AnswerFromGraph, WriteSceneGraph


class CCoT(Method):
    def __init__(self) -> None:
        super().__init__()
        self.graph = Stage("ccot_graph", WriteSceneGraph, MLLM, sees_options=False)
        self.answer = Stage("ccot_answer", AnswerFromGraph, MLLM)

    def forward(self, image: dspy.Image, question: Query) -> dspy.Prediction:
        graph = self.graph(image=image, question=question).scene_graph
        answer = self.answer(image=image, question=question, scene_graph=graph).answer
        return dspy.Prediction(answer=answer, rationale=graph)
