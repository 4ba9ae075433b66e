"""What a run will take, worked out without calling anything."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import zip_longest

from backends.budget import Budget
from backends.errors import UserError
from backends.imaging.images import Effort
from backends.prompting.adapter import PlainAdapter
from backends.prompting.prompts import image_fields
from backends.prompting.sampling import UNCAPPED_TIMES
from backends.roles import MLLM, open_model, source_of
from backends.settings import LocalModel, RoutedModel
from eval.grading.answer import needs_judge
from eval.loaders.datasets import published_size
from eval.runs.plan import Plan

# Assumed sizes, in tokens.
_CHARACTERS_PER_TOKEN = 4
_QUESTION = 20
_REPLY = 200
_IMAGE = 600
_JUDGE_CALL = (200, 5)
_SURVEY_CALL = (_IMAGE + 70, 5)


@dataclass(frozen=True)
class Estimate:
    calls: tuple[int, int]
    """The fewest and the most."""
    cost: tuple[float, float] | None
    """None if a price is unknown."""

    def __mul__(self, times: int) -> "Estimate":
        return Estimate(
            (self.calls[0] * times, self.calls[1] * times), self.cost and (self.cost[0] * times, self.cost[1] * times)
        )

    def __add__(self, other: "Estimate") -> "Estimate":
        calls = self.calls[0] + other.calls[0], self.calls[1] + other.calls[1]
        return Estimate(
            calls, self.cost and other.cost and (self.cost[0] + other.cost[0], self.cost[1] + other.cost[1])
        )


NOTHING = Estimate((0, 0), (0.0, 0.0))


def of(plan: Plan) -> Estimate:
    """All that is left of a run, with the judge's calls."""
    return answering(plan) + per_grade(plan) * sum(map(needs_judge, plan.pending()))


def answering(plan: Plan) -> Estimate:
    """The questions that are left, each with the survey of its own study."""
    if plan.config.dataset.is_public:
        return per_question(plan) * questions_left(plan)
    images = Counter((question.paths, question.mask_path) for question in plan.pending())
    efforts: Counter[Effort] = Counter()
    for (paths, mask), count in images.items():
        efforts[_effort(plan, paths, mask)] += count
    return sum((per_question(plan, own) * count for own, count in efforts.items()), NOTHING)


def per_question(plan: Plan, work: Effort | None = None) -> Estimate:
    """By default, on one flat image."""
    (fewest, most), pictures = work or Effort()
    price = _price(plan, source_of(MLLM, plan.config), *_SURVEY_CALL) if most else 0.0
    total = Estimate((fewest, most), None if price is None else (price * fewest, price * most))
    for name, stage in plan.program.stages().items():
        source, signature = source_of(stage.role, plan.config), stage.signature
        reply = min(PlainAdapter(plan.config.model_named(source).max_tokens).limit(name, signature), _REPLY)
        images = len(image_fields(signature))
        material = len(signature.input_fields.keys() - {"question", "patient_history"}) - images
        prompt = len(signature.instructions) // _CHARACTERS_PER_TOKEN + _QUESTION + _REPLY * material
        times = stage.times[0], UNCAPPED_TIMES if stage.times[1] is None else stage.times[1]
        price = _price(plan, source, prompt + _IMAGE * images * pictures, reply)
        total += Estimate(times, None if price is None else (price * times[0], price * times[1]))
    return total


def per_grade(plan: Plan) -> Estimate:
    if plan.config.judge.backend != "routed":
        return NOTHING
    price = _price(plan, "judge", *_JUDGE_CALL)
    return Estimate((1, 1), None if price is None else (price, price))


def questions_left(plan: Plan) -> int:
    """A benchmark that is not on this machine is counted at its published size, and not downloaded."""
    if size := published_size(plan.config.dataset):
        return min(size, plan.config.limit or size)
    return len(plan.pending())


def expected_steps(plan: Plan) -> float:
    """Of one question, for the progress bar."""
    times = [_first_effort(plan).calls, *(stage.times for stage in plan.program.stages().values())]
    return sum((fewest + (2 * fewest + 1 if most is None else most)) / 2 for fewest, most in times)


def affordable_concurrency(plan: Plan, budget: Budget) -> int:
    """Fewer questions in flight under a small budget, which would otherwise start many and finish none."""
    if budget.max_calls is None and budget.max_cost is None:
        return plan.config.concurrency
    width, each = float(plan.config.concurrency), per_question(plan, _first_effort(plan))
    if budget.max_calls is not None and each.calls[1]:
        width = min(width, (budget.max_calls - budget.calls) / each.calls[1] / 2)
    if budget.max_cost is not None and each.cost and each.cost[1]:
        width = min(width, (budget.max_cost - budget.cost) / each.cost[1] / 2)
    return max(1, int(width))


def _first_effort(plan: Plan) -> Effort:
    first = plan.dataset.questions[0]
    return _effort(plan, first.paths, first.mask_path)


def _effort(plan: Plan, paths: Sequence[str], mask: str | None) -> Effort:
    from backends.imaging.studies import effort

    fewest = most = pictures = 0
    for path, marks in zip_longest(paths, [mask]) if MLLM in plan.program.roles() else ():
        with suppress(UserError):  # Its questions fail by themselves, with the cause.
            own = effort(path, plan.view, marks)
            fewest, most, pictures = fewest + own.calls[0], most + own.calls[1], pictures + own.pictures
    return Effort((fewest, most), pictures)


def _price(plan: Plan, setting: str, input_tokens: int, output_tokens: int) -> float | None:
    config = plan.config.model_named(setting)
    if isinstance(config, LocalModel):
        return 0.0
    if isinstance(config, RoutedModel):  # A served model's address is not needed to price it.
        config = replace(config, api_base=config.api_base or "http://127.0.0.1")
    return open_model(setting, config, None, Budget()).engine.price(input_tokens, output_tokens)
