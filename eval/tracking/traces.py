"""An entry's traces: one for each question, built from its stored steps, with text and no image."""

import heapq
import json
from collections.abc import Iterator
from itertools import islice
from typing import Any
from uuid import uuid4

from mlflow.entities import AssessmentSource, Feedback, Run, Span, TraceInfo, TraceLocation, TraceState

from eval.privacy import Screen
from eval.records import Question, Result, Score, fingerprint
from eval.runs.store import RunFolder
from eval.survey_steps import with_survey_folded
from eval.tracking.store import Store, encodable

_QUESTION, _CONTENT, _GRADE, _RIGHT = "question_id", "mccot.content", "grade", "right"
_HAS_SPANS = "mlflow.trace.spansLocation"
_TRACES_PER_WRITE = 100
_TEXT_BYTES = 30_000
"""Shared among a trace's texts. MLflow stores some of them more than once, and a trace is to stay under 100 kB."""
_MARKS = ("cached", "truncated", "shortened", "sampled", "note")


def log_traces(store: Store, run: Run, folder: RunFolder, screen: Screen, most: int) -> int:
    """Returns how many questions have a trace. One that changed is made anew, with the notes and tags put on it."""
    experiment, scores, judge = run.info.experiment_id, folder.scores_by_id(), folder.manifest["judge"]
    logged, count = {info.tags.get(_QUESTION): info for info in store.traces(run)}, 0
    traces = (_Trace(screen.result(own), scores[own["id"]], judge and judge["name"]) for own in _sample(folder, most))
    while batch := list(islice(traces, _TRACES_PER_WRITE)):
        spans = []
        for trace in batch:
            if old := logged.pop(trace.tags[_QUESTION], None):
                if old.tags.get(_CONTENT) == trace.tags[_CONTENT] and _HAS_SPANS in old.tags:
                    continue
                store.client.delete_traces(experiment, trace_ids=[old.trace_id])
                trace.inherit(old)
            store.tracing.start_trace(trace.info(run))
            spans += trace.spans()
        if spans:
            store.tracing.log_spans(experiment, spans)
        count += len(batch)
    for old in logged.values():  # It has left the sample, or went by an id that is now withheld.
        if _CONTENT in old.tags and all(map(_is_grade, old.assessments)):
            store.client.delete_traces(experiment, trace_ids=[old.trace_id])
    return count


def _sample(folder: RunFolder, most: int) -> Iterator[Result]:
    """`most` questions, which are the same in every run on them, and as many failed ones."""
    chosen, failures = set(heapq.nsmallest(most, folder.manifest["question_ids"], key=fingerprint)), 0
    for result in folder.results():
        failures += bool(result["error"])
        if result["id"] in chosen or (result["error"] and failures <= most):
            yield result


def _is_grade(assessment: Any) -> bool:
    return bool(assessment.name in (_GRADE, _RIGHT) and assessment.source.source_type != "HUMAN")


class _Trace:
    def __init__(self, result: Result, score: Score, judge: str | None) -> None:
        self._result, self._steps, self._id = result, with_survey_folded(result["steps"]), f"tr-{uuid4().hex}"
        self._start = min((step["started"] for step in result["steps"]), default=0.0)
        self._bytes = _TEXT_BYTES // (2 * len(self._steps) + 8)
        cells = Question.of(result).columns()
        self._inputs = self._texts({name: cells.get(name) for name in ("question", "options", "image", "reference")})
        verdict, self._assessments = self._cut(score.get("verdict", "")), []
        if judge and score["grade"] is not None:
            source = AssessmentSource("LLM_JUDGE", judge)
            self._assessments.append(Feedback(name=_GRADE, value=score["grade"], source=source, rationale=verdict))
        points = score.get("choice_accuracy", score.get("closed_accuracy"))
        if points is not None:
            self._assessments.append(
                Feedback(name=_RIGHT, value=bool(points), source=AssessmentSource("CODE", "mccot"))
            )
        content = [self._inputs, result["answer"], result["error"], self._start, score["grade"], verdict, points]
        self.tags = {_QUESTION: encodable(result["id"])[:200], _CONTENT: fingerprint(content)}

    def inherit(self, old: TraceInfo) -> None:
        self._id = old.trace_id
        self._assessments += [own for own in old.assessments if not _is_grade(own)]
        self.tags = {name: value for name, value in old.tags.items() if not name.startswith("mlflow.")} | self.tags

    def info(self, run: Run) -> TraceInfo:
        result = self._result
        for assessment in self._assessments:
            assessment.trace_id = self._id
        # The UI pairs two runs' traces by this, and a wording recurs on many images.
        request = f"{self.tags[_QUESTION]}: {encodable(Question.of(result).question)}"[:500]
        return TraceInfo(
            trace_id=self._id,
            trace_location=TraceLocation.from_experiment_id(run.info.experiment_id),
            request_time=int(self._start * 1000),
            execution_duration=int(result["seconds"] * 1000),
            state=TraceState.ERROR if result["error"] else TraceState.OK,
            request_preview=request,
            response_preview=self._cut(result["error"] or result["answer"])[:500],
            trace_metadata={
                "mlflow.sourceRun": run.info.run_id,
                "mlflow.trace_schema.version": "3",
                "mlflow.trace.tokenUsage": json.dumps(_usage(*result["steps"])),
            },
            tags={**self.tags, "mlflow.traceName": "question"},
            assessments=self._assessments,
        )

    def spans(self) -> list[Span]:
        result = self._result
        inputs = {"id": self.tags[_QUESTION], **self._inputs}
        outputs = self._texts({"answer": result["answer"], "error": result["error"]})
        root = {"mlflow.spanType": "CHAIN", "mlflow.spanInputs": inputs, "mlflow.spanOutputs": outputs}
        spans = [self._span(1, "question", self._start, result["seconds"], bool(result["error"]), root)]
        for number, step in enumerate(self._steps, 2):
            attributes = {
                "mlflow.spanType": "LLM",
                "mlflow.spanInputs": {"prompt": self._cut(step["prompt"])},
                "mlflow.spanOutputs": {"reply": self._cut(step["reply"])},
                "mlflow.chat.tokenUsage": _usage(step),
                "role": step["role"],
                "outcome": step["outcome"],
                **{name: step.get(name) for name in _MARKS if step.get(name)},
            }
            name = f"{step['stage']} ({step['specialist']})" if step["specialist"] else step["stage"]
            failed = step["outcome"] != "ok"
            spans.append(self._span(number, name, step["started"], step["seconds"], failed, attributes))
        return spans

    def _cut(self, text: str) -> str:
        raw = text.encode("utf-8", "replace")
        return raw[: self._bytes].decode(errors="ignore") + " [cut: see answers.jsonl]" * (len(raw) > self._bytes)

    def _texts(self, texts: dict[str, str | None]) -> dict[str, str]:
        return {name: self._cut(text) for name, text in texts.items() if text}

    def _span(self, number: int, name: str, start: float, seconds: float, failed: bool, own: dict[str, Any]) -> Span:
        attributes = {"mlflow.traceRequestId": self._id, **own}
        return Span.from_dict(
            {
                "trace_id": self._id,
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
