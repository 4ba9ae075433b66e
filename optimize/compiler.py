"""Compiles a method's prompts, checks that they are better, and writes prompts.json."""

import logging
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

from backends.budget import Budget
from backends.cache import ReplyCache
from backends.errors import StopRun, UserError
from backends.identity import hashed_fields
from backends.preflight import announce
from backends.roles import LLM, Model, Models, open_model, source_of
from eval.command import printable
from eval.config import Config
from eval.files import write_json
from eval.grading.judges import Judge, open_judge
from eval.loaders.datasets import tuning_split
from eval.questions import Question, essences
from eval.records import Recipe, Settings, fingerprint
from eval.runs.overlap import image_hashes
from eval.runs.runner import file_digest
from eval.runs.store import RunFolder
from eval.runs.summary import dollars
from optimize.examples import divide, tuning_questions
from optimize.feedback import Metric, evaluate
from optimize.focus import wanted_stages
from optimize.ledger import Ledger
from optimize.naming import settings_digest
from optimize.optimizers import OPTIMIZERS, Task
from programs.build import AnyMethod, recipe_of, settings_of
from programs.method import Method
from programs.variants import FORMAT_VERSION, Variant, stage_prompts

logger = logging.getLogger(__name__)

Prompts = dict[str, dict[str, Any]]
Scores = dict[str, float]


@dataclass(frozen=True)
class Compiled:
    path: Path
    """prompts.json, for `prompts=file prompts.path=`."""
    improved: bool
    metrics: dict[str, Any]
    stages: Prompts = field(repr=False)
    """`instructions` and `demos`, by stage."""
    stages_before: Prompts = field(repr=False)
    metric: str = field(repr=False)
    tracked: bool = field(repr=False)
    """False if MLflow was to take it, and did not."""


def compile_prompts(settings: Settings) -> bool:
    compiled = compile_method(settings)
    metrics, metric = compiled.metrics, compiled.metric
    before, after = metrics[f"{metric}_before"], metrics[f"{metric}_after"]
    _print_changes(compiled.stages_before, compiled.stages)
    outcome = (
        f"rose from {before:.1f} to {after:.1f}"
        if compiled.improved
        else f"stays at {before:.1f}. Nothing improved, so the prompts are unchanged"
    )
    print(f"On the {metrics['n_choose']} questions to choose on, {metric} {outcome}.")
    if compiled.improved:
        print("Those questions chose the prompts, so expect a smaller gain on others.")
    usage = f"prompts=file prompts.path={compiled.path}"
    print(f"{metrics['calls']} calls, cost {dollars(metrics['cost'])}. Use the prompts with: {usage}")
    return compiled.tracked


def compile_method(settings: Settings, own: AnyMethod | None = None) -> Compiled:
    """`own` takes the place of the `method` setting."""
    config, recipe = Config.of(settings), recipe_of(settings, own)
    settings = settings_of(recipe, settings)
    assert config.optimizer
    name, method = config.optimizer.name, recipe.label or config.choices["method"]
    view, questions = config.image, tuning_questions(settings)
    program: Method = recipe.build()  # type: ignore[assignment]
    if not wanted_stages(program, config.optimizer.stages):  # A misspelt one is refused before any call.
        raise UserError(
            f"{method} has no prompt to compile. Its predictors must exist before it is called: make them in a "
            "module's __init__, or beside the function."
        )
    judged = any(not question.options for question in questions)
    reflector = (
        None if name == "bootstrap" else "reflection" if settings.get("reflection") else source_of(LLM, settings)
    )
    if reflector == "reflection" and settings["reflection"]["backend"] == "same":
        reflector = "model"
    used = [*(source_of(role, settings) for role in program.roles()), *["judge"] * judged, *filter(None, [reflector])]
    announce(settings, used, with_cases=program.shows_cases)
    folder = RunFolder(config.out or Path("runs") / f"compiled-{method}-{name}-{settings_digest(settings)}")
    file = folder.path / "prompts.json"
    budget = Budget(config.max_calls, config.max_cost)
    with folder.locked():
        models = Models.open(settings, program.roles(), budget)
        learn, choose = divide(questions, view, config.choose_share, config.seed)
        reflection = _reflection_model(settings, reflector, budget) if reflector else None
        judge = open_judge(settings, budget) if judged else None
        metric = Metric(judge)
        task = Task(program, learn, choose, metric, reflection, settings["optimizer"], config.concurrency, config.seed)
        ledger = Ledger(file, _identity(config, recipe, questions, models, reflection, judge), budget)
        if stored := ledger.finished:
            logger.info("%s is compiled already, so nothing is called. To compile anew, choose another out=.", file)
        else:
            logger.info("Learning from %d questions, and choosing on %d about other images.", len(learn), len(choose))
            whole = False
            try:
                prompts, scores, without_faults = _compile(name, recipe, task, models, budget)
                ledger.inherit(prompts, scores)
                stored = {
                    "format_version": FORMAT_VERSION,
                    "method": method,
                    "optimizer": name,
                    "improved": scores[f"{metric.name}_after"] > scores[f"{metric.name}_before"],
                    "metrics": scores | ledger.spent(),
                    "stages": prompts,
                    "tuned_on": _tuned_on(settings, config, recipe, questions),
                }
                write_json(file, stored)
                whole = without_faults
            finally:
                ledger.close(stored if whole else None)
    metrics = stored["metrics"]
    tracked = True
    if config.tracking.enabled:
        from eval.tracking.entries import track_compilation

        tracked = track_compilation(settings["tracking"], f"compile {method} · {name}", settings, metrics, file)
    return Compiled(file, stored["improved"], metrics, stored["stages"], recipe.prompts, metric.name, tracked)


def _compile(name: str, recipe: Recipe, task: Task, models: Models, budget: Budget) -> tuple[Prompts, Scores, bool]:
    """The better prompts, their scores, and whether every answer that these rest on was obtained and judged."""
    with models.active():
        before = after = _scores(task.program, task)
        proposed = stage_prompts(OPTIMIZERS[name](task))
        _check(task, models, budget)
        if proposed != recipe.prompts:
            # Scored as it will be loaded: from plain text, without the images in its worked examples.
            after = _scores(_with_prompts(recipe, proposed), task)
    old, new = (100 * fmean(score or 0.0 for score in scores) for scores in (before, after))
    scores = {
        f"{task.metric.name}_before": old,
        f"{task.metric.name}_after": max(old, new),
        "n_learn": len(task.learn),
        "n_choose": len(task.choose),
    }
    return proposed if new > old else recipe.prompts, scores, None not in before + after and not task.metric.unjudged


def _identity(
    config: Config,
    recipe: Recipe,
    questions: list[Question],
    models: Models,
    reflection: Model | None,
    judge: Judge | None,
) -> str:
    assert config.optimizer
    return fingerprint(
        [
            [recipe.options, recipe.prompts, recipe.depends, recipe.code],
            [config.optimizer.model_dump(exclude_none=True), config.seed, config.choose_share],
            [essences(questions), [(own.alternatives, own.cluster) for own in questions], hashed_fields(config.image)],
            sorted(map(file_digest, {path for question in questions for path in question.paths})),
            {role: model.identity for role, model in models.by_role.items()},
            [reflection and reflection.identity, judge and judge.identity],
        ]
    )


def _tuned_on(settings: Settings, config: Config, recipe: Recipe, questions: list[Question]) -> dict[str, Any]:
    paths = {path for question in questions for path in question.paths}
    images = frozenset(getattr(recipe.tuned_on, "images", recipe.tuned_on)).union(
        *(image_hashes(path, config.image) for path in paths)
    )
    return {"dataset": config.dataset.name, "split": tuning_split(settings["dataset"]), "images": sorted(images)}


def _reflection_model(settings: Settings, setting: str, budget: Budget) -> Model:
    config = {**settings[setting], "max_tokens": {"default": settings["reflection_tokens"]}}
    return open_model(setting, config, ReplyCache() if settings["cache"] else None, budget)


def _with_prompts(recipe: Recipe, prompts: Prompts) -> Method:
    program: Method = recipe.build()  # type: ignore[assignment]
    instructions = {stage: prompt["instructions"] for stage, prompt in prompts.items()}
    Variant("compiled", instructions, {stage: prompt["demos"] for stage, prompt in prompts.items()}).apply(program, set)
    return program


def _scores(program: Method, task: Task) -> list[float | None]:
    scores = evaluate(program, task.choose, task.metric, task.concurrency)
    if program is task.program and all(score is None for score in scores):
        raise UserError(
            "Every question failed, so there is nothing to compile. Run programs.run with these models to see why."
        )
    if failed := scores.count(None):
        logger.warning("%d questions failed, and score 0.", failed)
    return scores


def _check(task: Task, models: Models, budget: Budget) -> None:
    """DSPy's optimisers turn errors into scores of 0 and carry on, which would pass for "nothing improved"."""
    again = "With cache=true, repeating the command pays for no call twice."
    if reason := budget.refusal or task.metric.stopped:
        raise StopRun(f"{reason} No prompts were written. {again}")
    for model in models.by_role.values():
        model.engine.check_running()
    if task.reflection_failures:
        raise UserError(
            f"Reflection failed, so no prompts were written: {task.reflection_failures[0]}\nChoose another model "
            f"with reflection=. {again}"
        )
    if task.metric.unjudged:
        logger.warning("The judge gave no grade %d times. Those answers counted as wrong.", task.metric.unjudged)


def _print_changes(old: Prompts, new: Prompts) -> None:
    for stage, prompt in new.items():
        lines = [f"{stage}: {'unchanged' if prompt == old[stage] else 'changed'}"]
        if prompt["instructions"] != old[stage]["instructions"]:
            lines += [f"  - {old[stage]['instructions']}", f"  + {prompt['instructions']}"]
        if prompt["demos"] != old[stage]["demos"]:
            lines.append(f"  + {len(prompt['demos'])} worked examples")
        print(printable("\n".join(lines)))
