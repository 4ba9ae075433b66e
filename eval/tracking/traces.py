"""MLflow traces, built from a folder's stored steps once answering is over. They hold text and no image."""

import base64
import json
import uuid
from itertools import islice
from typing import Any

from mlflow.entities import AssessmentSource, Feedback, Span, TraceInfo, TraceLocation, TraceState
from mlflow.tracing.client import TracingClient

from eval.records import Question, Result, Score
from eval.runs.store import RunFolder

_TRACES_PER_WRITE = 100
_TEXT_BYTES = 30_000
"""Shared among a trace's texts. MLflow stores some of them more than once, and a trace is to stay under 100 kB."""


def log_traces(experiment: str, run: str, folder: RunFolder) -> None:
    client, scores, judge = TracingClient(), folder.scores_by_id(), folder.manifest["judge"]
    results = folder.results()
    while batch := list(islice(results, _TRACES_PER_WRITE)):
        spans = []
        for result in batch:
            trace = _Trace(result)
            client.start_trace(trace.info(experiment, run, scores[result["id"]], judge))
            spans += trace.spans()
        client.log_spans(experiment, spans)


def delete_traces(experiment: str, run: str) -> None:
    client = TracingClient()
    while traces := client.search_traces(locations=[experiment], run_id=run, include_spans=False, max_results=100):
        client.delete_traces(experiment, trace_ids=[trace.info.trace_id for trace in traces])


class _Trace:
    def __init__(self, result: Result) -> None:
        self._result, self._question = result, Question.of(result)
        self._raw_id = uuid.uuid4()
        self._id = f"tr-{self._raw_id.hex}"
        self._start = min((step["started"] for step in result["steps"]), default=0.0)
        self._room = _TEXT_BYTES // (2 * len(result["steps"]) + 8)

    def info(self, experiment: str, run: str, score: Score, judge: dict[str, Any] | None) -> TraceInfo:
        result = self._result
        feedback = []
        if judge and score["grade"] is not None:
            source = AssessmentSource("LLM_JUDGE", judge["name"])
            feedback.append(
                Feedback(
                    name="grade",
                    value=score["grade"],
                    source=source,
                    rationale=self._cut(score["verdict"]),
                    trace_id=self._id,
                )
            )
        return TraceInfo(
            trace_id=self._id,
            trace_location=TraceLocation.from_experiment_id(experiment),
            request_time=int(self._start * 1000),
            execution_duration=int(result["seconds"] * 1000),
            state=TraceState.ERROR if result["error"] else TraceState.OK,
            request_preview=self._cut(self._question.question)[:500],
            response_preview=self._cut(result["error"] or result["answer"])[:500],
            trace_metadata={"mlflow.sourceRun": run, "mlflow.trace_schema.version": "3"},
            tags={"mlflow.traceName": "question", "question_id": self._cut(result["id"])[:200]},
            assessments=list(feedback),
        )

    def spans(self) -> list[Span]:
        result, question = self._result, self._question
        inputs = self._texts(question=question.question, image=question.image, reference=question.reference)
        outputs = self._texts(answer=result["answer"], error=result["error"])
        root = {"mlflow.spanType": "CHAIN", "mlflow.spanInputs": inputs, "mlflow.spanOutputs": outputs}
        spans = [self._span(1, "question", self._start, result["seconds"], bool(result["error"]), root)]
        for number, step in enumerate(result["steps"], 2):
            usage = {"input_tokens": step["input_tokens"], "output_tokens": step["output_tokens"]}
            attributes = {
                "mlflow.spanType": "LLM",
                "mlflow.spanInputs": {"prompt": self._cut(step["prompt"])},
                "mlflow.spanOutputs": {"reply": self._cut(step["reply"])},
                "mlflow.chat.tokenUsage": {**usage, "total_tokens": sum(usage.values())},
                **{name: step.get(name) for name in ("role", "outcome", "cached", "truncated", "shortened")},
            }
            name = f"{step['stage']} ({step['specialist']})" if step["specialist"] else step["stage"]
            spans.append(
                self._span(number, name, step["started"], step["seconds"], step["outcome"] != "ok", attributes)
            )
        return spans

    def _span(
        self, number: int, name: str, start: float, seconds: float, failed: bool, attributes: dict[str, Any]
    ) -> Span:
        def encoded(raw: bytes) -> str:
            return base64.b64encode(raw).decode()

        return Span.from_dict(
            {
                "trace_id": encoded(self._raw_id.bytes),
                "span_id": encoded(number.to_bytes(8)),
                "parent_span_id": encoded((1).to_bytes(8)) if number > 1 else "",
                "name": name,
                "start_time_unix_nano": int(start * 1e9),
                "end_time_unix_nano": int((start + seconds) * 1e9),
                "status": {"code": "STATUS_CODE_ERROR" if failed else "STATUS_CODE_OK"},
                "attributes": {
                    key: json.dumps(value) for key, value in {"mlflow.traceRequestId": self._id, **attributes}.items()
                },
            }
        )

    def _texts(self, **texts: str | None) -> dict[str, str]:
        return {name: self._cut(text) for name, text in texts.items() if text}

    def _cut(self, text: str) -> str:
        raw = text.encode("utf-8", "replace")
        return raw[: self._room].decode(errors="ignore") + " [cut: see answers.jsonl]" * (len(raw) > self._room)
