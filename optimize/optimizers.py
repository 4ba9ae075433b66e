"""DSPy's three optimisers, set up so that the reflection model gets no image and its failures are not swallowed."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from heapq import nlargest
from itertools import cycle
from typing import Any

import dspy

from backends.errors import CallFailed
from backends.prompting.message_images import groups_in
from backends.prompting.prompts import as_text, is_given, label_of
from backends.roles import Model
from optimize.focus import Focus, wanted_stages
from optimize.objective import Objective
from optimize.settings import OptimizerConfig
from programs.method import Method
from signatures.reflection import ImproveInstruction

_REFLECTION_TEMPERATURE = 0.7


@dataclass
class Task:
    """What an optimiser works with."""

    program: Method
    learn: list[dspy.Example]
    choose: list[dspy.Example]
    objective: Objective
    reflection: Model | None
    config: OptimizerConfig
    concurrency: int
    seed: int
    reflection_failures: list[str] = field(default_factory=list)


def gepa(task: Task) -> Method:
    attributes = {stage.name: attribute for attribute, stage in task.program.named_predictors()}
    turns = cycle(attributes[name] for name in wanted_stages(task.program, task.config.stages))
    optimizer = dspy.GEPA(
        task.objective.with_feedback,
        max_metric_calls=task.config.budget,
        reflection_minibatch_size=min(task.config.minibatch, len(task.learn)),
        instruction_proposer=_TextOnlyProposer(task),
        component_selector=lambda *_, **__: [next(turns)],
        skip_perfect_score=task.objective.metric.bounds is not None,
        num_threads=task.concurrency,
        seed=task.seed,
    )
    compiled: Method = optimizer.compile(task.program, trainset=task.learn, valset=task.choose)
    return compiled


class _TextOnlyProposer:
    def __init__(self, task: Task) -> None:
        self._task = task
        self._improve = dspy.Predict(
            ImproveInstruction, temperature=_REFLECTION_TEMPERATURE, keep_whole=("current_instruction",)
        )
        self._seed = task.seed

    def __call__(
        self,
        candidate: dict[str, str],
        reflective_dataset: Mapping[str, Sequence[Mapping[str, Any]]],
        components_to_update: list[str],
    ) -> dict[str, str]:
        assert self._task.reflection
        proposals = {}
        for name in components_to_update:
            self._seed += 1
            fields = dict(self._task.program.named_predictors())[name].signature.fields
            cases = [_as_case(entry, fields) for entry in reflective_dataset.get(name, ())]
            try:
                with self._task.reflection.active(), dspy.context(trace=None):
                    proposal = self._improve(
                        cases=cases, current_instruction=candidate[name], config={"seed": self._seed}
                    )
            except Exception as error:
                self._task.reflection_failures.append(str(error))
                raise
            proposals[name] = proposal.new_instruction.strip('`" \n') or candidate[name]
        return proposals


def _as_case(entry: Mapping[str, Any], fields: Collection[str]) -> str:
    """Only the stage's own fields: a traced call also holds its config and, for the last stage, every step."""
    outputs = entry["Generated Outputs"]
    readable = isinstance(outputs, Mapping)
    traced = {**entry["Inputs"], **(outputs if readable else {})}
    values = {
        **{name: value for name, value in traced.items() if name in fields},
        "reply": None if readable else outputs,
        "feedback": entry["Feedback"],
    }
    return "\n".join(
        f"{label_of(name)}: {as_text(value)}"
        for name, value in values.items()
        if is_given(value) and not groups_in(value)
    )


def mipro(task: Task) -> Method:
    assert task.reflection
    budget = task.config.budget
    # Bootstrapping goes through the learning part once for each candidate at worst, and gets a third of the budget.
    learn = task.learn[: max(1, budget // 3 // task.config.candidates)]
    trials = max(1, (budget - len(learn) * task.config.candidates) // len(task.choose) - 1)
    optimizer = dspy.MIPROv2(
        task.objective,
        prompt_model=task.reflection.lm,
        task_model=task.reflection.lm,  # Never called: each stage takes its role's model.
        auto=None,
        num_candidates=task.config.candidates,
        max_bootstrapped_demos=task.config.demos,
        max_labeled_demos=0,
        metric_threshold=task.config.threshold,
        init_temperature=_REFLECTION_TEMPERATURE,
        num_threads=task.concurrency,
        max_errors=budget + len(task.choose),
        seed=task.seed,
    )
    try:
        with task.reflection.active():
            # The summaries of code and data would fill a small model's context, and describe images that it cannot see.
            compiled: Focus = optimizer.compile(
                Focus(task.program, task.config.stages),
                trainset=learn,
                valset=task.choose,
                num_trials=trials,
                minibatch=False,
                program_aware_proposer=False,
                data_aware_proposer=False,
            )
    except CallFailed as error:
        task.reflection_failures.append(str(error))
        return task.program
    return compiled.applied_to(task.program)


def bootstrap(task: Task) -> Method:
    focus = Focus(task.program, task.config.stages)
    # DSPy tries one example at a time. Finding the good ones side by side first is many times faster.
    learn = task.learn[: max(1, task.config.budget - task.config.demos)]
    answers = task.objective.evaluate(task.program, learn, task.concurrency)
    gains = {place: task.objective.gain(answer) for place, answer in enumerate(answers) if not answer.error}
    # A metric without bounds has no scale for a threshold, so its best answers are taken.
    worst = min(gains.values(), default=0.0)
    best = nlargest(task.config.demos, (gain for gain in gains.values() if gain > worst))
    bar = max(task.config.threshold, 1e-9) if task.objective.metric.bounds else min(best, default=math.inf)
    if not (good := [learn[place] for place, gain in gains.items() if gain >= bar]):
        return task.program
    optimizer = dspy.BootstrapFewShot(
        lambda *case: task.objective(*case) >= bar,
        max_bootstrapped_demos=task.config.demos,
        max_labeled_demos=0,
        max_errors=len(good) + 1,
    )
    compiled: Focus = optimizer.compile(focus, trainset=good)
    return compiled.applied_to(task.program)


OPTIMIZERS: dict[str, Callable[[Task], Method]] = {"gepa": gepa, "mipro": mipro, "bootstrap": bootstrap}
