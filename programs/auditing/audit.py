"""Makes an audit's runs: each method as it is, and under each check's changed questions."""

import logging
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from backends.budget import Budget
from backends.errors import UserError
from backends.imaging.view import View
from backends.redaction import describe_error
from backends.roles import LLM, Models, source_of
from eval.files import make_private, write_json
from eval.grading.answer import needs_judge
from eval.grading.judges import Judge
from eval.loaders.datasets import Dataset
from eval.preflight import announce
from eval.questions import Question, essences
from eval.records import fingerprint, flattened
from eval.runs import estimate, experiment
from eval.runs.overlap import HeldOut
from eval.runs.plan import Plan, set_apart
from eval.runs.store import RunFolder
from eval.tracking.sync import nest
from programs.auditing import rewording
from programs.auditing.changes import Changes
from programs.auditing.checks import Change, Check, checks_named, reworded_half
from programs.auditing.completion import completion_recipe
from programs.auditing.page import write_audit_page
from programs.auditing.settings import AuditConfig
from programs.auditing.verdicts import Audited, Finding, Pair, scored_answers
from programs.build import recipe_of

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Audit:
    folder: Path
    methods: list[Audited]
    complete: bool
    """No question failed or went unjudged, and MLflow took the runs if it was to."""


class _CheckPlan(Plan):
    @property
    def labels(self) -> dict[str, Any]:
        return super().labels | {"check": self.suffix.rpartition("-")[2]}


@dataclass(frozen=True)
class _Runs:
    """Those of one check."""

    changed: Plan
    unchanged: Plan
    """What it is paired with: the method's own run, unless the check needs a control."""
    again: Plan | None

    def __iter__(self) -> Iterator[Plan]:
        return filter(None, (self.unchanged, self.again, self.changed))


def audit(configs: Sequence[AuditConfig], budget: Budget) -> Audit:
    """Audit each of these methods or models, under one budget, and write audit.json and audit.html."""
    folder, bases, checks = _prepared(configs)
    experiment.announce_all(bases)
    with RunFolder(folder).locked(), ExitStack() as held:
        (images := folder / "images").mkdir(mode=0o700, exist_ok=True)
        if not all(config.dataset.is_public for config in configs):
            make_private(folder)
        answered: dict[Path, tuple[Plan, Judge | None]] = {}

        def answer(plan: Plan) -> RunFolder:
            if plan.folder.path not in answered:
                logger.info("\n%s", plan.folder.path.name)
                answered[plan.folder.path] = plan, held.enter_context(experiment.answered(plan, budget))
            return plan.folder

        planned, children = [], []
        for config, base in zip(configs, bases, strict=True):
            results = answer(base).results()
            scans = {own["id"]: [own["scan"], *own.get("more_scans", ())] for own in results if own["scan"]}
            planned.append(_planned(base, checks, _changes(base, images, _reworder(config, base, budget), scans)))
            children.append([answer(plan) for plan in _plans_in(planned[-1]) if plan is not base])
        # Judging waits until all is answered, since a local judge takes the models' place in memory.
        outcomes = []
        for plan, judge in answered.values():
            with budget.logging_to(plan.folder.calls):
                outcomes.append(experiment.finish_quietly(plan, judge))
        outcomes += [nest(own, base.folder, base.config.tracking) for own, base in zip(children, bases, strict=True)]
        methods = [
            Audited(label, base.folder, scored_answers(base.folder), _findings(checks, runs))
            for label, base, runs in zip(_labels(bases), bases, planned, strict=True)
        ]
        write_json(folder / "audit.json", [row for method in methods for row in method.rows(methods[0])])
        write_audit_page(folder / "audit.html", methods, configs[0].images)
    return Audit(folder, methods, all(outcomes))


def estimates(configs: Sequence[AuditConfig]) -> list[tuple[str, int, estimate.Estimate]]:
    """Each run's name, its unanswered questions, and what they take, with the judge's calls. Nothing is called."""
    _, bases, checks = _prepared(configs)
    rows = []
    for config, base, label in zip(configs, bases, _labels(bases), strict=True):
        reword = rewording.by_rules if config.reword == "rules" else lambda text: f"{text} "
        with TemporaryDirectory() as images:
            for plan in _plans_in(_planned(base, checks, _changes(base, Path(images), reword, None)), base):
                left = plan.pending()
                # A benchmark's own estimate goes by its published size, and a check may ask fewer.
                work = estimate.per_question(plan) * len(left) if config.dataset.is_public else estimate.answering(plan)
                work += estimate.per_grade(plan) * sum(map(needs_judge, left))
                rows.append((f"{label} {plan.labels.get('check', '')}".strip(), len(left), work))
    return rows


def _plans_in(planned: Sequence[_Runs | None], *first: Plan) -> list[Plan]:
    """Each once."""
    plans = (*first, *(plan for runs in planned if runs for plan in runs))
    return list({plan.folder.path: plan for plan in plans}.values())


def _prepared(configs: Sequence[AuditConfig]) -> tuple[Path, list[Plan], list[Check]]:
    """The audit's folder, the plans of the unchanged runs in it, and the checks."""
    if len({repr([config.checks, config.out]) for config in configs}) > 1:
        raise UserError("The runs of an audit share `checks` and `out`. For several checks, write checks=[a,b].")
    checks = checks_named(configs[0].checks)
    plans = [Plan(config, recipe_of(config), in_sweep=True) for config in configs]
    if not all(any(question.references for question in plan.dataset.questions) for plan in plans):
        raise UserError("An audit needs reference answers. Add an `answer` column.")
    names = dict.fromkeys(plan.labels[key] for key in ("dataset", "method") for plan in plans)
    digest = fingerprint([plan.folder.path.name for plan in plans])[:8]
    name = "-".join(re.sub(r"[^\w.]+", "_", own)[:40] for own in ("audit", *list(names)[:4], digest))
    folder = Path(configs[0].out or Path("runs", name)).expanduser()
    if RunFolder(folder).exists:
        raise UserError(f"out={folder} is a run. An audit needs a folder of its own, in which it makes its runs.")
    inside = [replace(plan, config=plan.config.changed({"out": str(folder)})) for plan in plans]
    for plan, moved in zip(plans, inside, strict=True):
        moved.sample, moved.held_out = plan.sample, plan.held_out
    return folder, set_apart(inside), checks


def _labels(bases: Sequence[Plan]) -> list[str]:
    """The method, and the settings in which the runs of one method differ."""
    labels = []
    for base in bases:
        method, own = base.labels["method"], flattened(base.config.resolved)
        alike = [flattened(other.config.resolved) for other in bases if other.labels["method"] == method]
        keys = [key for key in own if any(other.get(key) != own[key] for other in alike)]
        chosen = [key for key in keys if key.startswith("choices.")] or keys
        labels.append(" ".join([method, *(f"{key.removeprefix('choices.')}={own[key]}" for key in chosen)]))
    return labels


def _changes(base: Plan, images: Path, reword: Callable[[str], str | None], scans: Any) -> Changes:
    questions = [question for question in base.dataset.questions if question.references]
    return Changes(questions, base.view, base.config.seed, images, reword, scans)


def _reworder(config: AuditConfig, base: Plan, budget: Budget) -> Callable[[str], str | None]:
    @cache
    def by_llm() -> dict[str, str]:
        announce(config, [source_of(LLM, config)])
        texts = (question.question for question in base.dataset.questions)
        return rewording.by_llm(texts, Models.open(config, [LLM], budget), config.concurrency)

    return rewording.by_rules if config.reword == "rules" else lambda text: by_llm().get(text)


def _planned(base: Plan, checks: Sequence[Check], changes: Changes) -> list[_Runs | None]:
    """None for a check that applies to no question."""
    repeated = {"repeat": base.config.repeat + 1}
    again = _plan(base, "again", changes.questions, repeated) if base.is_sampled else None

    @cache
    def redrawn() -> Plan:
        return _changed_plan(base, "redrawn", _changed("redrawn", _redrawn, changes), changes)

    planned: list[_Runs | None] = []
    for check in checks:
        changes.regrouped = False
        if not (questions := _changed(check.name, check.change, changes)):
            logger.info("The check %s is skipped. It needs %s.", check.name, check.needs)
            planned.append(None)
        elif check.expects == "no_recall":
            completing = replace(base, recipe=completion_recipe(base.program.roles()))
            completing.held_out = HeldOut(questions)
            control = [replace(own, question=str(reworded_half(own.question))) for own in questions]
            planned.append(
                _Runs(_plan(completing, check.name, questions), _plan(completing, "reworded", control), None)
            )
        else:
            changed = _changed_plan(base, check.name, questions, changes)
            planned.append(
                _Runs(changed, redrawn() if changes.regrouped else base, again if check.expects == "same" else None)
            )
    return planned


def _redrawn(question: Question, changes: Changes) -> Question | None:
    return changes.redraw(question, lambda picture: picture)


def _changed(name: str, change: Change, changes: Changes) -> list[Question]:
    changed = []
    for question in changes.questions:
        try:
            own = change(question, changes)
        except UserError:
            raise
        except Exception as error:  # It may be the user's code.
            cause = f"{type(error).__name__}: {describe_error(error)}"
            raise UserError(f"The check {name} failed on question {question.id}. {cause}") from error
        if own is not None and not (isinstance(own, Question) and own.id == question.id):
            raise UserError(f"The check {name} must return None, or the question with its id, as `replace` makes it.")
        changed += [own] if own else []
    return changed


def _changed_plan(base: Plan, name: str, questions: list[Question], changes: Changes) -> Plan:
    """Redrawn pictures have been windowed and cut from their volume, so no setting may do that again."""
    drawn = [Path(own.path).parent == changes.folder.absolute() for own in questions]
    if not any(drawn):
        return _plan(base, name, questions)
    flat = [own if is_drawn else _redrawn(own, changes) for own, is_drawn in zip(questions, drawn, strict=True)]
    return _plan(base, name, list(filter(None, flat)), {"image": vars(View(max_side=base.view.max_side))})


def _plan(base: Plan, name: str, questions: Sequence[Question], settings: dict[str, Any] | None = None) -> Plan:
    """Its folder is named after its questions, so that an edited check never meets its old answers."""
    suffix = "-".join(filter(None, [base.suffix, name]))
    plan = _CheckPlan(base.config.changed(settings or {}), base.recipe, in_sweep=True, suffix=suffix)
    shown = [(own.shown, own.more_images, own.extra if own.reference is None else None) for own in questions]
    plan.dataset = Dataset(list(questions), fingerprint([essences(questions), shown]))
    plan.held_out = HeldOut(list(questions), base.held_out.counts)
    return plan


def _findings(checks: Sequence[Check], planned: Sequence[_Runs | None]) -> list[Finding]:
    made, findings = sum(runs is not None for runs in planned), []
    for check, runs in zip(checks, planned, strict=True):
        if runs is None:
            findings.append(Finding(check, made))
            continue
        sides = [scored_answers(plan.folder) for plan in filter(None, (runs.unchanged, runs.changed, runs.again))]
        pairs = [Pair(*(side[id_] for side in sides)) for id_ in sides[1] if all(id_ in side for side in sides)]
        findings.append(Finding(check, made, len(runs.changed.dataset.questions), pairs, runs.changed.folder))
    return findings
