"""One question as an MLflow trace, built from its stored steps. It holds text and no image."""

import json
from typing import Any

from mlflow.entities import Span, TraceInfo, TraceLocation, TraceState

from eval.records import Question, Result, fingerprint

QUESTION = "question_id"
CONTENT = "mccot.content"
SOURCE_RUN = "mlflow.sourceRun"
_TEXT_BYTES = 30_000
"""Shared among a trace's texts. MLflow stores some of them more than once, and a trace is to stay under 100 kB."""
_MARKS = ("cached", "truncated", "shortened", "sampled", "note")


def question_tag(question_id: str) -> str:
    return question_id.encode("utf-8", "replace").decode()[:200]


class QuestionTrace:
    def __init__(self, result: Result, trace_id: str) -> None:
        self._result, self._question = result, Question.of(result)
        self.id = trace_id
        self._start = min((step["started"] for step in result["steps"]), default=0.0)
        self._room = _TEXT_BYTES // (2 * len(result["steps"]) + 8)
        self.content = fingerprint([self._inputs(), result["answer"], result["error"], self._start, result["seconds"]])
        """Changes if the question is answered again, or shown otherwise."""

    def info(self, experiment: str, run: str, assessments: list[Any], tags: dict[str, str]) -> TraceInfo:
        result = self._result
        metadata = {"mlflow.trace_schema.version": "3", "mlflow.trace.tokenUsage": json.dumps(_usage(*result["steps"]))}
        return TraceInfo(
            trace_id=self.id,
            trace_location=TraceLocation.from_experiment_id(experiment),
            request_time=int(self._start * 1000),
            execution_duration=int(result["seconds"] * 1000),
            state=TraceState.ERROR if result["error"] else TraceState.OK,
            request_preview=self.cut(self._question.question)[:500],
            response_preview=self.cut(result["error"] or result["answer"])[:500],
            trace_metadata={SOURCE_RUN: run, **metadata},
            tags={**tags, "mlflow.traceName": "question", QUESTION: question_tag(result["id"]), CONTENT: self.content},
            assessments=assessments,
        )

    def spans(self) -> list[Span]:
        result = self._result
        outputs = self._texts({"answer": result["answer"], "error": result["error"]})
        root = {"mlflow.spanType": "CHAIN", "mlflow.spanInputs": self._inputs(), "mlflow.spanOutputs": outputs}
        spans = [self._span(1, "question", self._start, result["seconds"], bool(result["error"]), root)]
        for number, step in enumerate(result["steps"], 2):
            attributes = {
                "mlflow.spanType": "LLM",
                "mlflow.spanInputs": {"prompt": self.cut(step["prompt"])},
                "mlflow.spanOutputs": {"reply": self.cut(step["reply"])},
                "mlflow.chat.tokenUsage": _usage(step),
                "role": step["role"],
                "outcome": step["outcome"],
                **{name: step.get(name) for name in _MARKS if step.get(name)},
            }
            name = f"{step['stage']} ({step['specialist']})" if step["specialist"] else step["stage"]
            failed = step["outcome"] != "ok"
            spans.append(self._span(number, name, step["started"], step["seconds"], failed, attributes))
        return spans

    def cut(self, text: str) -> str:
        raw = text.encode("utf-8", "replace")
        return raw[: self._room].decode(errors="ignore") + " [cut: see answers.jsonl]" * (len(raw) > self._room)

    def _inputs(self) -> dict[str, str]:
        cells = self._question.columns()
        return self._texts({name: cells.get(name) for name in ("question", "options", "image", "reference")})

    def _texts(self, texts: dict[str, str | None]) -> dict[str, str]:
        return {name: self.cut(text) for name, text in texts.items() if text}

    def _span(self, number: int, name: str, start: float, seconds: float, failed: bool, own: dict[str, Any]) -> Span:
        attributes = {"mlflow.traceRequestId": self.id, **own}
        return Span.from_dict(
            {
                "trace_id": self.id,
                "span_id": f"{number:016x}",
                "parent_span_id": f"{1:016x}" if number > 1 else "",
                "name": name,
                "start_time_unix_nano": int(start * 1e9),
                "end_time_unix_nano": int((start + seconds) * 1e9),
                "status": {"code": "STATUS_CODE_ERROR" if failed else "STATUS_CODE_OK"},
                "attributes": {key: json.dumps(value, ensure_ascii=False) for key, value in attributes.items()},
            }
        )


def _usage(*steps: Any) -> dict[str, int]:
    usage = {name: sum(step[name] for step in steps) for name in ("input_tokens", "output_tokens")}
    return {**usage, "total_tokens": sum(usage.values())}
