"""Compiles a method's prompts, checks that they are better, and writes prompts.json."""

import logging
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from backends.cache import ReplyCache
from backends.errors import StopRun, UserError
from backends.identity import hashed_fields
from backends.imaging.images import source_digest
from backends.roles import LLM, Model, Models, open_model, source_of
from eval.files import make_private, write_json
from eval.grading.answer import needs_judge
from eval.grading.judges import Judge, open_judge
from eval.grading.metrics import Metric
from eval.loaders.datasets import tuning_split
from eval.preflight import announce
from eval.questions import Question, essences
from eval.records import fingerprint
from eval.runs.recipe import Recipe
from eval.runs.store import RunFolder
from eval.tracking.sync import track_compilation
from optimize.examples import divide, examples_of, tuning_questions
from optimize.focus import wanted_stages
from optimize.ledger import Ledger, default_folder, read_json
from optimize.objective import Objective, metric_of
from optimize.optimizers import OPTIMIZERS, Task
from optimize.settings import OptimizeConfig
from programs.build import AnyMethod, recipe_of, settings_of
from programs.method import Method
from programs.variants import FORMAT_VERSION, Variant, stage_prompts

logger = logging.getLogger(__name__)

Prompts = dict[str, dict[str, Any]]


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
    complete: bool = field(repr=False)
    """Every question to choose on was answered and judged, and MLflow took the result if it was to."""


def compile_method(config: OptimizeConfig, own: AnyMethod | None = None, ledger: Ledger | None = None) -> Compiled:
    """`own` takes the place of the `method` setting. The compilations of a sweep share a `ledger`, and so its caps."""
    recipe = recipe_of(config, own)
    config = settings_of(recipe, config)
    optimizer, method = config.optimizer.name, recipe.label or config.choices["method"]
    questions, program = tuning_questions(config), _built(recipe)
    if not wanted_stages(program, config.optimizer.stages):  # A misspelt one is refused before any call.
        raise UserError(
            f"{method} has no prompt to compile. Its predictors must exist before it is called: make them in a "
            "module's __init__, or beside the function."
        )
    metric, reflector = metric_of(config, questions), _reflector(config)
    judged = metric.needs_judge and any(needs_judge(own) for own in questions if metric.covers(own))
    used = [*(source_of(role, config) for role in program.roles()), *["judge"] * judged, *filter(None, [reflector])]
    paths = [*(path for question in questions for path in question.paths), *recipe.case_images]
    announce(config, used, tracks=True, images=paths, with_cases=program.shows_cases)

    ledger = ledger or Ledger(config.max_calls, config.max_cost)
    models, judge = Models.open(config, program.roles(), ledger), open_judge(config, ledger) if judged else None
    reflection = _reflection_model(config, reflector, ledger) if reflector else None
    objective = Objective(metric, judge)
    identity, seedless = _identities(config, recipe, questions, models, reflection, judge, metric)
    folder = RunFolder(config.out or default_folder(f"{method}-{optimizer}", identity))
    file = folder.path / "prompts.json"
    with folder.locked(), ledger.logging_to(folder.calls):
        if not config.dataset.is_public:
            make_private(folder.path)
        if stored := ledger.open(folder, identity):
            logger.info("%s is compiled already, so nothing is called. To compile anew, choose another out=.", file)
        else:
            covered = list(filter(metric.covers, questions))
            learn, choose = divide(covered, config.image, config.choose_share, config.seed)
            logger.info("Learning from %d questions, and choosing on %d about other images.", len(learn), len(choose))
            with models.active():
                learning, choosing = (examples_of(part, program, config) for part in (learn, choose))
                task = Task(
                    program,
                    learning,
                    choosing,
                    objective,
                    reflection,
                    config.optimizer,
                    config.concurrency,
                    config.seed,
                )
                prompts, scores = _compile(recipe, task, models, ledger)
            tuned_on = recipe.tuned_on.including(covered, config.image).write(file)
            stored = {
                "format_version": FORMAT_VERSION,
                "method": method,
                "optimizer": optimizer,
                "metric": metric.name,
                "seed": config.seed,
                "settings": seedless,
                "improved": prompts != recipe.prompts,
                "metrics": scores | ledger.spent(),
                "stages": prompts,
                "tuned_on": {"dataset": config.dataset.name, "split": tuning_split(config.dataset), **tuned_on},
            }
            _keep_earlier(file, prompts)
            write_json(file, stored)
            if not scores["n_incomplete"]:
                ledger.finish(stored)
    metrics = stored["metrics"]
    tracked = track_compilation(config.tracking, f"compile {method} · {optimizer}", config.resolved, metrics, file)
    complete = tracked and not metrics.get("n_incomplete")
    return Compiled(file, stored["improved"], metrics, stored["stages"], recipe.prompts, metric.name, complete)


def _compile(recipe: Recipe, task: Task, models: Models, ledger: Ledger) -> tuple[Prompts, dict[str, float]]:
    """The better prompts, and the scores that chose them."""
    objective, metric = task.objective, task.objective.metric
    before = after = objective.evaluate(task.program, task.choose, task.concurrency)
    if all(answer.error for answer in before):
        raise UserError(f"Every question failed, so there is nothing to compile: {before[0].error}")
    proposed = stage_prompts(OPTIMIZERS[task.config.name](task))
    _check(task, models, ledger)
    if proposed != recipe.prompts:
        # Scored as it will be loaded: from plain text, without the images in its worked examples.
        after = objective.evaluate(_built(recipe, proposed), task.choose, task.concurrency)
    scores = objective.compare(before, after)
    old, new = (scores[f"{metric.name}_{side}"] for side in ("before", "after"))
    if new > old if metric.higher_is_better else new < old:
        return proposed, scores | {"n_learn": len(task.learn)}
    return recipe.prompts, scores | {"n_learn": len(task.learn), f"{metric.name}_after": old}


def _keep_earlier(file: Path, prompts: Prompts) -> None:
    if (earlier := read_json(file).get("stages", prompts)) != prompts:
        logger.info("The earlier prompts are now %s.", file.replace(file.with_stem(f"prompts-{fingerprint(earlier)}")))


def _identities(
    config: OptimizeConfig,
    recipe: Recipe,
    questions: list[Question],
    models: Models,
    reflection: Model | None,
    judge: Judge | None,
    metric: Metric,
) -> tuple[str, str]:
    """A hash of all that decides the prompts, and one without the seed and the questions that it drew."""
    program = [recipe.options, recipe.prompts, recipe.depends, recipe.code]
    optimizer = config.optimizer.model_dump(exclude_unset=True, exclude_none=True, exclude={"metric"})
    if metric.name != ("accuracy" if judge else "f1"):
        optimizer["metric"] = metric.record() if metric.source else metric.name
    image = hashed_fields(config.image)
    identities = [
        {role: model.identity for role, model in models.by_role.items()},
        [reflection and reflection.identity, judge and judge.identity],
    ]
    drawn = [
        [optimizer, config.seed, config.choose_share],
        [essences(questions), [(own.alternatives, own.cluster) for own in questions], image],
        sorted(map(source_digest, {path for question in questions for path in question.paths})),
    ]
    undrawn = [optimizer, config.choose_share, config.dataset.model_dump(), config.limit, image]
    return fingerprint([program, *drawn, *identities]), fingerprint([program, undrawn, *identities])


def _reflector(config: OptimizeConfig) -> str | None:
    """The setting that supplies the model which rewrites prompts."""
    if config.optimizer.name == "bootstrap":
        return None
    if config.reflection is None:
        return source_of(LLM, config)
    return "model" if config.reflection.backend == "same" else "reflection"


def _reflection_model(config: OptimizeConfig, setting: str, ledger: Ledger) -> Model:
    model = replace(config.model_named(setting), max_tokens={"default": config.reflection_tokens})
    return open_model(setting, model, ReplyCache() if config.cache else None, ledger)


def _built(recipe: Recipe, prompts: Prompts | None = None) -> Method:
    program: Method = recipe.build()  # type: ignore[assignment]
    if prompts:
        parts = ({stage: prompt[part] for stage, prompt in prompts.items()} for part in ("instructions", "demos"))
        Variant("compiled", *parts).apply(program, set)  # type: ignore[arg-type]
    return program


def _check(task: Task, models: Models, ledger: Ledger) -> None:
    """DSPy's optimisers turn errors into scores of 0 and carry on, which would pass for "nothing improved"."""
    again = "With cache=true, repeating the command pays for no call twice."
    if reason := ledger.refusal or task.objective.stopped:
        raise StopRun(f"{reason} No prompts were written. {again}")
    for model in models.by_role.values():
        model.engine.check_running()
    if task.reflection_failures:
        raise UserError(
            f"Reflection failed, so no prompts were written: {task.reflection_failures[0]}\nChoose another model "
            f"with reflection=. {again}"
        )
