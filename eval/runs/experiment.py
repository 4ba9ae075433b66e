"""A run from start to finish: check, resume, answer, score and track."""

import logging
import time
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any

from backends.budget import Budget
from backends.errors import StopRun, UserError
from backends.local.engine import partly_done, unload
from backends.prompting.adapter import JOINED
from backends.roles import Models
from backends.steps import watching
from eval.config import Config
from eval.grading.answer import needs_judge
from eval.grading.custom import own_metrics
from eval.grading.judges import Judge, open_judge
from eval.grading.metrics import leading
from eval.outputs import input_files
from eval.preflight import preflight
from eval.privacy import check_share
from eval.records import Question, Result, fingerprint
from eval.runs import summary
from eval.runs.estimate import affordable_concurrency, expected_steps
from eval.runs.plan import Plan, set_apart
from eval.runs.progress import Work, progress_bar
from eval.runs.provenance import keep_files_read, record_origin
from eval.runs.ray_executor import answer_on_ray, make_way_for, pinned_by_workers
from eval.runs.resuming import adopt, refresh
from eval.runs.runner import answer_locally, stop_reason
from eval.runs.scoring import is_scored, score_run
from eval.runs.store import RunFolder
from eval.tracking.sync import track_run

logger = logging.getLogger(__name__)


def run_all(plans: Sequence[Plan]) -> bool:
    """Check every plan, then run them in turn under one budget, and print their scores. True if nothing failed."""
    if plans[0].config.dry_run:
        _log((logging.WARNING, note) for plan in plans for note in plan.recipe.notes)
        summary.print_dry_run(plans)
        return True
    plans = set_apart(plans)
    announce_all(plans)
    budget, complete = plans[0].config.budget(), []
    for number, plan in enumerate(plans, 1):
        if len(plans) > 1:
            logger.info("\nRun %d of %d: %s", number, len(plans), plan.folder.path.name)
        with answered(plan, budget) as judge:
            complete.append(conclude(plan.folder, judge, plan.config, anew=False))
    if len(plans) > 1:
        summary.print_sweep([plan.folder for plan in plans])
    return all(complete)


def run_quietly(plan: Plan, budget: Budget) -> bool:
    """Answer, score and track a plan that `announce_all` has checked. True if nothing failed."""
    with answered(plan, budget) as judge:
        return finish_quietly(plan, judge)


def finish_quietly(plan: Plan, judge: Judge | None) -> bool:
    """Score and track a plan, inside `answered`."""
    _score(plan.folder, judge, plan.config, anew=False)
    summary.log_shortfalls(plan.folder, judged=judge is not None)
    return track_run(plan.folder, plan.config.tracking) and _is_complete(plan.folder, judge)


def announce_all(plans: Sequence[Plan]) -> None:
    """Raise UserError for the first plan that cannot run, and log what the user should know of them."""
    notices = [notice for plan in plans for notice in _check(plan)]
    check_share(plans[0].config.share, (question for plan in plans for question in plan.dataset.questions))
    if (plans[0].config.cases.path or plans[0].config.cases.split) and not any(plan.recipe.cases for plan in plans):
        raise UserError("This method reads no solved cases. Drop the cases settings, or choose method=mccot_cases.")
    if len({plan.config.seed for plan in plans}) > 1 and not any(plan.is_sampled for plan in plans):
        advice = "seed chooses the questions, and the answer to a question stays the same. For independent repeats of"
        notices.append((logging.WARNING, f"{advice} a run, set model.temperature or llm.temperature and sweep repeat."))
    _log(notices)


def _log(notices: Iterable[tuple[int, str]]) -> None:
    for level, text in dict.fromkeys(notices):
        logger.log(level, "%s", text)


def _check(plan: Plan) -> list[tuple[int, str]]:
    own_metrics(plan.config.metrics)  # A mistake in these is found before any call.
    notices = preflight(
        plan.config,
        [*plan.sources, *["judge"] * _needs_judge(plan)],
        tracks=True,
        images=[*(path for own in plan.dataset.questions for path in own.paths), *plan.recipe.case_images],
        with_cases=getattr(plan.program, "shows_cases", False),
        has_work=lambda: _has_work(plan),
    )
    notes = [*plan.recipe.notes, *plan.dataset.notes]
    if plan.folder.exists and plan.folder.manifest.get("before_survey"):
        if any("slices" in (result["scan"] or {}) for result in plan.folder.results()):
            notes.append("This run goes on with the slices that it began with. For a survey, choose another out=.")
    local = all(plan.config.model_named(name).backend == "local" for name in plan.sources)
    if plan.config.repeat and local and not plan.is_sampled:
        notes.append("The models are greedy, so all repeats answer alike. Set model.temperature or llm.temperature.")
    return notices + [(logging.WARNING, note) for note in notes]


def _has_work(plan: Plan) -> bool:
    with suppress(UserError):  # A folder that cannot be resumed is refused later, by its first cause.
        return bool(plan.pending())
    return False


def _needs_judge(plan: Plan) -> bool:
    return any(map(needs_judge, plan.dataset.questions))


@contextmanager
def answered(plan: Plan, budget: Budget) -> Iterator[Judge | None]:
    """Answer what the plan's folder lacks. The block gets the run's judge, and holds the folder."""
    config, folder, questions = plan.config, plan.folder, plan.dataset.questions
    # A sweep or a loop over models holds one for each role at a time.
    unload(keep=[own["name"] for own in map(config.resolved.__getitem__, ("model", "llm", "judge")) if "name" in own])
    with folder.locked(), budget.logging_to(folder.calls):
        models = Models.open(pinned_by_workers(plan), plan.program.roles(), budget)
        judge = open_judge(config, budget) if _needs_judge(plan) else None
        identity = plan.identity(models)
        folder.check_resumable(identity)
        pending = plan.pending()
        ids = [question.id for question in questions]
        if pending or (folder.exists and ids != folder.manifest["question_ids"]):
            folder.forget_scores()
        folder.begin(
            identity,
            settings=plan.effective.resolved,
            labels=plan.labels,
            imported=False,
            inputs=input_files(config.resolved),
            revisions={name: identity[name].get("revision") for name in plan.sources},
            prompt_fingerprint=fingerprint(plan.recipe.prompts),
            dataset_fingerprint=plan.dataset.fingerprint,
            prompts=plan.recipe.prompts,
            tuning=plan.recipe.tuned_on.tuning,
            measures=plan.held_out.counts,
            left_out=plan.dataset.left_out,
            question_ids=ids,
        )
        if pending or "command" not in folder.manifest:
            record_origin(folder, config, plan.recipe)
        if pending and plan.siblings:
            adopt(folder, plan.siblings, identity, pending)
            pending = plan.pending()
        if done := len(questions) - len(pending):
            logger.info("Resuming %s: %d of %d questions are answered.", folder.path, done, len(questions))
            refresh(folder, questions)
        if pending:
            answer_pending(plan, models, pending, budget)
            keep_files_read(folder)
        yield judge


def conclude(folder: RunFolder, judge: Judge | None, config: Config, anew: bool = True) -> bool:
    """Score, print and track a folder's answers. True if none failed, all were judged, and MLflow took them."""
    _score(folder, judge, config, anew)
    summary.print_run(folder)
    tracked = track_run(folder, config.tracking)
    summary.print_next_steps(folder, judged=judge is not None)
    return tracked and _is_complete(folder, judge)


def _score(folder: RunFolder, judge: Judge | None, config: Config, anew: bool) -> None:
    if anew or not is_scored(folder, judge, config.metrics):
        if judge:
            make_way_for(config.judge)
        score_run(folder, judge, config.metrics)
    stored = folder.manifest["settings"]
    changed: dict[str, Any] = {"judge": config.resolved["judge"], "metrics": config.metrics}
    changed["choices"] = {**stored["choices"], "judge": config.choices["judge"]}
    if config.share is not None:
        changed["share"] = config.share
    first = leading([Question.of(result) for result in folder.results()], judged=judge is not None)[0]
    folder.update(settings=stored | changed, leading=first.name)


def _is_complete(folder: RunFolder, judge: Judge | None) -> bool:
    metrics = folder.metrics
    missing = len(folder.manifest["question_ids"]) - metrics["n"]
    return not missing and not metrics["n_failed"] and not (judge and metrics["n_unjudged"])


def answer_pending(plan: Plan, models: Models, pending: list[Question], budget: Budget) -> None:
    """Append each result to the plan's folder as it finishes. `models` are stopped afterwards."""
    folder, total = plan.folder, len(plan.dataset.questions)
    for result in folder.results():
        _check_models(result, models)
    started, stopped, failed, joined = time.monotonic(), None, 0, 0
    work = Work(len(pending), expected_steps(plan), partly_done)
    progress = progress_bar(total, total - len(pending), lambda: {"calls": budget.calls, "failed": failed}, work)
    try:
        with progress as bar, watching(work.step), closing(_results(plan, models, pending, budget)) as results:
            for result in results:
                if reason := stop_reason(result):
                    stopped = stopped or reason
                    if not any(step["paid"] != 0 for step in result["steps"]):
                        continue  # Its line would hold neither an answer nor an expense.
                else:
                    _check_models(result, models)
                folder.answers.append(result)
                failed += bool(result["error"])
                joined += any(JOINED in (step["note"] or "") for step in result["steps"])
                if not reason:
                    work.finish(len(result["steps"]))
                    bar.update()
    finally:
        models.stop("The run has ended.")
        with suppress(UserError):
            folder.update(seconds=round(folder.manifest.get("seconds", 0) + time.monotonic() - started, 2))
    if joined:
        logger.warning("The model takes fewer images than %d questions have, so theirs were joined into one.", joined)
    if stopped:
        raise StopRun(f"{stopped}\nThe answers so far are saved in {folder.path}, and the same command resumes.")


def _check_models(result: Result, models: Models) -> None:
    """Stored answers, and those of Ray workers, must come from the same models as the others."""
    for step in result["steps"] if not result["error"] else ():
        if model := models.by_role.get(step["role"]):
            model.engine.check_model(step.get("model"))


def _results(plan: Plan, models: Models, pending: list[Question], budget: Budget) -> Generator[Result, None, None]:
    width = affordable_concurrency(plan, budget)
    if plan.config.executor.name == "ray":
        yield from answer_on_ray(plan, models, pending, budget, width)
    else:
        yield from answer_locally(plan.program, models, pending, plan.view, width)
