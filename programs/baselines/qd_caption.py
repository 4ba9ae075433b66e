"""QD Cap.: the MLLM captions around the question's keywords, and the LLM answers from the caption."""

import dspy

from backends.roles import LLM, MLLM
from programs.method import Method
from programs.query import Query
from programs.stage import Stage
from signatures.baselines.qd_caption import AnswerFromCaption, CaptionFromKeywords

_MOST_KEYWORDS = 5


class QDCaption(Method):
    def __init__(self, encoder: str = "sentence-transformers/all-MiniLM-L6-v2") -> None:
        super().__init__()
        self.encoder = encoder
        self.caption = Stage("qd_caption_describe", CaptionFromKeywords, MLLM)
        self.answer = Stage("qd_caption_answer", AnswerFromCaption, LLM)

    def forward(self, image: dspy.Image, question: Query) -> dspy.Prediction:
        caption = self.caption(image=image, keywords=", ".join(self.keywords(question))).caption
        answer = self.answer(question=question, caption=" ".join(caption.splitlines())).answer
        return dspy.Prediction(answer=answer, rationale=caption)

    def keywords(self, question: str) -> list[str]:
        """KeyBERT's choice. With five candidates or fewer, all are kept in the question's order."""
        from sklearn.feature_extraction.text import CountVectorizer

        words = list(dict.fromkeys(CountVectorizer(stop_words="english").build_analyzer()(question)))
        if len(words) <= _MOST_KEYWORDS:
            return words
        from backends.local.encoders import rank_by_similarity

        return rank_by_similarity(self.encoder, question, words)[:_MOST_KEYWORDS]
