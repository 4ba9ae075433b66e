"""Keeps MLflow's traces equal to a folder's answers.

A question has one trace, which all the folder's entries share and which is changed in place, so that it keeps the
notes and tags that people have put on it.
"""

import heapq
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice
from typing import Any
from unittest import mock
from uuid import uuid4

from mlflow.entities import AssessmentSource, Feedback, Span, TraceInfo
from mlflow.tracing.client import TracingClient

from eval.privacy import Screen
from eval.records import Result, Score, fingerprint
from eval.runs.store import RunFolder
from eval.tracking.settings import MAX_TRACES
from eval.tracking.spans import CONTENT, QUESTION, SOURCE_RUN, QuestionTrace, question_tag

_TRACES_PER_WRITE = 100
"""The most that MLflow links to a run at once."""
_HAS_SPANS = "mlflow.trace.spansLocation"
_GRADE = "grade"


def screen_of(folder: RunFolder) -> Screen:
    return Screen.of([folder.manifest])


def log_traces(
    experiment: str,
    run: str,
    folder: RunFolder,
    *,
    client: TracingClient | None = None,
    earlier_runs: Sequence[str] = (),
    most: int = MAX_TRACES,
) -> int:
    """Returns how many questions have a trace. `earlier_runs` are the folder's other entries."""
    client = client or TracingClient()
    logged: dict[str, TraceInfo] = {}
    for source in (run, *earlier_runs):
        for info in _traces_from(client, experiment, source):
            logged.setdefault(info.tags.get(QUESTION, ""), info)
    writer, screen, scores = _Writer(client, experiment, run, folder), screen_of(folder), folder.scores_by_id()
    results, count = _sample(folder, most, logged), 0
    # A database store would look the experiment up for each trace, which is half the cost of starting one.
    with mock.patch.object(client.store, "get_experiment", cache(client.store.get_experiment)):
        while batch := list(islice(results, _TRACES_PER_WRITE)):
            for result in batch:
                writer.write(screen.result(result), scores[result["id"]], logged.pop(question_tag(result["id"]), None))
            writer.flush()
            count += len(batch)
    return count


def delete_traces(experiment: str, run: str) -> None:
    client = TracingClient()
    while traces := client.search_traces(locations=[experiment], run_id=run, include_spans=False, max_results=100):
        client.delete_traces(experiment, trace_ids=[trace.info.trace_id for trace in traces])


def _traces_from(client: TracingClient, experiment: str, run: str) -> Iterator[TraceInfo]:
    token, made_there = None, f"metadata.`{SOURCE_RUN}` = '{run}'"
    while True:
        page = client.search_traces(
            locations=[experiment], filter_string=made_there, include_spans=False, max_results=500, page_token=token
        )
        yield from (trace.info for trace in page)
        if not (token := page.token):
            return


def _sample(folder: RunFolder, most: int, logged: dict[str, TraceInfo]) -> Iterator[Result]:
    """`most` questions, chosen by a hash of their ids, as many failed ones, and all that have a trace already."""
    chosen = set(heapq.nsmallest(most, folder.manifest["question_ids"], key=fingerprint))
    failures = 0
    for result in folder.results():
        failures += bool(result["error"])
        if result["id"] in chosen or (result["error"] and failures <= most) or question_tag(result["id"]) in logged:
            yield result


class _Writer:
    def __init__(self, client: TracingClient, experiment: str, run: str, folder: RunFolder) -> None:
        self._client, self._experiment, self._run = client, experiment, run
        self._store = client.store
        self._judge = (folder.manifest["judge"] or {}).get("name")
        self._spans: list[Span] = []
        self._shared: list[str] = []

    def write(self, result: Result, score: Score, logged: TraceInfo | None) -> None:
        trace = QuestionTrace(result, logged.trace_id if logged else f"tr-{uuid4().hex}")
        grades = self._grades(trace, score)
        if not logged:
            self._store.start_trace(trace.info(self._experiment, self._run, grades, {}))
            self._spans += trace.spans()
            return
        if logged.tags.get(CONTENT) != trace.content or _HAS_SPANS not in logged.tags:
            self._rewrite(trace, logged)
        self._regrade(logged, grades)
        if logged.trace_metadata[SOURCE_RUN] != self._run:
            self._shared.append(trace.id)

    def flush(self) -> None:
        if self._spans:
            self._client.log_spans(self._experiment, self._spans)
        if self._shared:
            self._store.link_traces_to_run(self._shared, self._run)
        self._spans, self._shared = [], []

    def _grades(self, trace: QuestionTrace, score: Score) -> list[Any]:
        if not self._judge or score["grade"] is None:
            return []
        source, reason = AssessmentSource("LLM_JUDGE", self._judge), trace.cut(score.get("verdict", ""))
        return [Feedback(name=_GRADE, value=score["grade"], source=source, rationale=reason, trace_id=trace.id)]

    def _rewrite(self, trace: QuestionTrace, logged: TraceInfo) -> None:
        client, source, spans = self._client, logged.trace_metadata[SOURCE_RUN], trace.spans()
        before = client.get_trace(trace.id).data.spans if _HAS_SPANS in logged.tags else []
        if before and _ends(before) != _ends(spans):  # Other judges graded another answer.
            for outdated in [own for own in logged.assessments if _is_grade(own) and own.valid is not False]:
                if outdated.source.source_id != self._judge:
                    client.delete_assessment(trace.id, outdated.assessment_id)
                    logged.assessments.remove(outdated)
        if len(before) > len(spans):  # Spans can be replaced but not removed, so the trace is made anew, with its id.
            client.delete_traces(self._experiment, trace_ids=[trace.id])
            own_tags = {name: value for name, value in logged.tags.items() if not name.startswith("mlflow.")}
            client.start_trace(trace.info(self._experiment, source, logged.assessments, own_tags))
            client.log_spans(self._experiment, spans)
        else:
            client.log_spans(self._experiment, spans)
            client.start_trace(trace.info(self._experiment, source, [], {}))

    def _regrade(self, logged: TraceInfo, grades: list[Any]) -> None:
        """Each judge has one grade on a trace."""
        old = next((own for own in logged.assessments if _is_grade(own) and own.source.source_id == self._judge), None)
        if not old and grades:
            self._store.create_assessment(grades[0])
        elif old and not grades:
            self._client.delete_assessment(logged.trace_id, old.assessment_id)
        elif old and (old.value, old.rationale or "") != (grades[0].value, grades[0].rationale):
            self._client.update_assessment(logged.trace_id, old.assessment_id, grades[0])


def _is_grade(assessment: Any) -> bool:
    return bool(assessment.name == _GRADE and assessment.source.source_type == "LLM_JUDGE")


def _ends(spans: Sequence[Span]) -> list[Any]:
    return [span.outputs for span in spans if span.parent_id is None]
