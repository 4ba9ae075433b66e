"""What a run will take, worked out without calling anything."""

from dataclasses import dataclass, replace

from backends.budget import Budget
from backends.prompting.adapter import PlainAdapter
from backends.prompting.prompts import image_fields
from backends.roles import open_model, source_of
from backends.settings import RoutedModel
from eval.loaders.datasets import published_size
from eval.runs.plan import Plan

# Assumed sizes, in tokens.
_CHARACTERS_PER_TOKEN = 4
_QUESTION = 20
_REPLY = 200
_IMAGE = 600
_JUDGE_CALL = (200, 5)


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
_UNCAPPED_TIMES = 5


def per_question(plan: Plan) -> Estimate:
    total = NOTHING
    for name, stage in plan.program.stages().items():
        source, signature = source_of(stage.role, plan.config), stage.signature
        reply = min(PlainAdapter(plan.config.model_named(source).max_tokens).limit(name, signature), _REPLY)
        images = len(image_fields(signature))
        material = len(signature.input_fields.keys() - {"question", "patient_history"}) - images
        prompt = len(signature.instructions) // _CHARACTERS_PER_TOKEN + _QUESTION + _IMAGE * images + _REPLY * material
        times = stage.times[0], _UNCAPPED_TIMES if stage.times[1] is None else stage.times[1]
        price = _price(plan, source, prompt, reply)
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


def affordable_concurrency(plan: Plan, budget: Budget) -> int:
    """Fewer questions in flight under a small budget, which would otherwise start many and finish none."""
    width, each = float(plan.config.concurrency), per_question(plan)
    if budget.max_calls is not None:
        width = min(width, (budget.max_calls - budget.calls) / each.calls[1] / 2)
    if budget.max_cost is not None and each.cost and each.cost[1]:
        width = min(width, (budget.max_cost - budget.cost) / each.cost[1] / 2)
    return max(1, int(width))


def _price(plan: Plan, setting: str, input_tokens: int, output_tokens: int) -> float | None:
    config = plan.config.model_named(setting)
    if not isinstance(config, RoutedModel):
        return 0.0
    # A served model's address is not needed to price it.
    config = replace(config, api_base=config.api_base or "http://127.0.0.1")
    return open_model(setting, config, None, Budget()).engine.price(input_tokens, output_tokens)
