"""Compiles a method's prompts, checks that they are better, and writes prompts.json."""

import logging
import time
from pathlib import Path
from statistics import fmean
from typing import Any

from backends.budget import Budget
from backends.cache import ReplyCache
from backends.errors import StopRun, UserError
from backends.imaging.images import View
from backends.preflight import announce
from backends.roles import LLM, Model, Models, open_model, source_of
from eval.command import printable
from eval.files import write_json
from eval.grading.judges import open_judge
from eval.records import Settings, fingerprint
from eval.runs.overlap import image_hashes
from eval.runs.store import RunFolder
from eval.runs.summary import dollars
from optimize.examples import divide, tuning_questions
from optimize.feedback import Metric, evaluate
from optimize.focus import wanted_stages
from optimize.optimizers import OPTIMIZERS, Task
from programs.build import build_program, recipe_of
from programs.method import Method
from programs.variants import FORMAT_VERSION, Variant, stage_prompts

logger = logging.getLogger(__name__)

Prompts = dict[str, dict[str, Any]]


def compile_prompts(settings: Settings) -> bool:
    started, name, method = time.monotonic(), settings["optimizer"]["name"], settings["choices"]["method"]
    recipe, view, questions = recipe_of(settings), View(**settings["image"]), tuning_questions(settings)
    program: Method = recipe.build()  # type: ignore[assignment]
    wanted_stages(program, settings["optimizer"].get("stages"))  # A misspelt one is refused before any call.
    reflector = (
        None if name == "bootstrap" else "reflection" if settings.get("reflection") else source_of(LLM, settings)
    )
    if reflector == "reflection" and settings["reflection"]["backend"] == "same":
        reflector = "model"
    announce(settings, [*(source_of(role, settings) for role in program.roles()), "judge", *filter(None, [reflector])])
    folder = RunFolder(settings["out"] or Path("runs") / f"compiled-{method}-{name}-{fingerprint(settings)[:8]}")
    file = folder.path / "prompts.json"
    budget = Budget(settings["max_calls"], settings["max_cost"])
    with folder.locked():
        models = Models.open(settings, program.roles(), budget)
        learn, choose = divide(questions, view, settings["choose_share"], settings["seed"])
        logger.info("Learning from %d questions, and choosing on %d about other images.", len(learn), len(choose))
        reflection = _reflection_model(settings, reflector, budget) if reflector else None
        task = Task(
            program,
            learn,
            choose,
            Metric(open_judge(settings, budget)),
            reflection,
            settings["optimizer"],
            settings["concurrency"],
            settings["seed"],
        )
        with models.active():
            before = _score(program, task)
            proposed = stage_prompts(OPTIMIZERS[name](task))
            _check(task, models, budget)
            # Scored as it will be loaded: from plain text, without the images in its worked examples.
            after = (
                before
                if proposed == recipe.prompts
                else _score(build_program(recipe.options, _as_variant(proposed)), task)
            )
        improved = after > before
        prompts = proposed if improved else recipe.prompts
        metrics = {
            f"{task.metric.name}_before": before,
            f"{task.metric.name}_after": max(before, after),
            "n_learn": len(learn),
            "n_choose": len(choose),
            "calls": budget.calls,
            "cost": None if budget.unpriced_calls else budget.cost,
            "seconds": round(time.monotonic() - started, 1),
        }
        images = recipe.tuned_on.union(
            *(image_hashes(path, view) for path in {question.path for question in questions})
        )
        tuned_on = {
            "dataset": settings["dataset"]["name"],
            "split": settings["dataset"]["split"] or "validation",
            "images": sorted(images),
        }
        write_json(
            file,
            {
                "format_version": FORMAT_VERSION,
                "method": method,
                "optimizer": name,
                "improved": improved,
                "metrics": metrics,
                "stages": prompts,
                "tuned_on": tuned_on,
            },
        )
    _print_changes(recipe.prompts, prompts)
    outcome = (
        f"rose from {before:.1f} to {after:.1f}"
        if improved
        else f"stays at {before:.1f}. Nothing improved, so the prompts are unchanged"
    )
    print(f"On the {len(choose)} questions to choose on, {task.metric.name} {outcome}.")
    if improved:
        print("Those questions chose the prompts, so expect a smaller gain on others.")
    print(
        f"{budget.calls} calls, cost {dollars(metrics['cost'])}. Use the prompts with: prompts=file prompts.path={file}"
    )
    if not settings["tracking"]["enabled"]:
        return True
    from eval.tracking.entries import track_compilation

    return track_compilation(settings["tracking"], f"compile {method} · {name}", settings, metrics, file)


def _reflection_model(settings: Settings, setting: str, budget: Budget) -> Model:
    config = {**settings[setting], "max_tokens": {"default": settings["reflection_tokens"]}}
    return open_model(setting, config, ReplyCache() if settings["cache"] else None, budget)


def _as_variant(prompts: Prompts) -> Variant:
    instructions = {stage: prompt["instructions"] for stage, prompt in prompts.items()}
    return Variant("compiled", instructions, {stage: prompt["demos"] for stage, prompt in prompts.items()})


def _score(program: Method, task: Task) -> float:
    scores = evaluate(program, task.choose, task.metric, task.concurrency)
    if program is task.program and all(score is None for score in scores):
        raise UserError(
            "Every question failed, so there is nothing to compile. Run programs.run with these models to see why."
        )
    if failed := scores.count(None):
        logger.warning("%d questions failed, and score 0.", failed)
    return 100 * fmean(score or 0.0 for score in scores)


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
