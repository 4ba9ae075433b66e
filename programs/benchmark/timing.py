"""Times one arm of the benchmark. Each arm has a process of its own, so that peak memory is its own too."""

import resource
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from itertools import cycle, islice
from typing import Any

from backends.calls import Call, Reply, Turn
from backends.errors import UserError
from backends.local.engine import LocalEngine
from backends.roles import Models, source_of
from eval.loaders.datasets import sample
from eval.records import Question
from eval.runs.experiment import answer_pending
from eval.runs.plan import Plan
from eval.runs.store import RunFolder
from programs.benchmark.settings import BenchConfig
from programs.build import recipe_of

_MATRIX_SIDES = {"cpu": (512, 1024, 2048), "gpu": (4096, 8192)}


@dataclass(frozen=True)
class MadeCall:
    """A call that a local model answered."""

    setting: str
    call: Call
    input_tokens: int
    chosen_tokens: int
    """Those of the reply, without a form's dictated labels."""


def time_arm(config: BenchConfig, limit: int | None, beside_server: bool = False) -> dict[str, Any]:
    """Answer into a run folder as `programs.run` does. Loading the models and one warm-up call are not timed.

    `beside_server` shows images as often as llama-server sees them, and returns the calls as `made`.
    """
    with tempfile.TemporaryDirectory() as folder:
        plan, budget = Plan(config.changed({"out": folder}), recipe_of(config)), config.budget()
        questions = sample(questions_of(plan, config.repeat_to), limit, config.seed)
        plan.dataset = replace(plan.dataset, questions=questions)
        models = Models.open(config, plan.program.roles(), budget)
        engines = {model.engine for model in models.by_role.values()}
        for engine in engines:
            engine.reply(Call((Turn("user", "Hello."),), 2))
        local = [engine.load().checkpoint.model for engine in engines if isinstance(engine, LocalEngine)]
        made = _record_calls(models, config) if beside_server else []
        operations = _count_operations(local)
        plan.folder.begin({}, settings=config.resolved, question_ids=[question.id for question in questions])
        started = time.perf_counter()
        answer_pending(plan, models, questions, budget)
        seconds = time.perf_counter() - started
        figures = figures_of(plan.folder, seconds, resource.getrusage(resource.RUSAGE_SELF))
    if local:
        import torch

        if local[0].device.type == "cuda":
            figures["peak_gpu_memory_gb"] = torch.cuda.max_memory_allocated() / 1e9
        machine = _matrix_throughput(local[0].device, local[0].dtype)
        figures |= {"machine_gflops": machine, "matrix_share": operations[0] / seconds / 1e9 / machine}
    return figures | ({"made": made, "input_tokens": sum(own.input_tokens for own in made)} if made else {})


def _record_calls(models: Models, config: BenchConfig) -> list[MadeCall]:
    made: list[MadeCall] = []

    def record(setting: str, engine: Any) -> None:
        generate, tokenizer = engine.generate, engine.load().checkpoint.tokenizer

        def recorded(call: Call) -> Reply:
            reply: Reply = generate(replace(call, turns=tuple(_with_views(turn, config.views) for turn in call.turns)))
            values = [((reply.values or {}).get(slot.name), slot.lead) for slot in call.form]
            texts = [" ".join(own) if isinstance(own, list) else own.removeprefix(lead) for own, lead in values if own]
            chosen = len(tokenizer.tokenize("".join(texts))) if call.form else reply.output_tokens
            made.append(MadeCall(setting, call, reply.input_tokens, max(chosen, 1)))
            return reply

        engine.generate = recorded

    for setting, engine in {source_of(role, config): own.engine for role, own in models.by_role.items()}.items():
        record(setting, engine)
    return made


def _with_views(turn: Turn, views: int) -> Turn:
    """Base64 ignores line breaks. They give each copy its own digest, so that the model encodes each."""
    pictures = tuple(replace(own, data=own.data + "\n" * copy) for own in turn.pictures for copy in range(views))
    return replace(turn, pictures=pictures, places=tuple(place for place in turn.places for _ in range(views)))


def questions_of(plan: Plan, repeat_to: int | None) -> list[Question]:
    questions = plan.dataset.questions
    if not repeat_to:
        return questions
    repeated = enumerate(islice(cycle(questions), repeat_to))
    return [replace(own, id=str(number), question=f"{own.question} ({number})") for number, own in repeated]


def figures_of(folder: RunFolder, seconds: float, used: resource.struct_rusage) -> dict[str, Any]:
    questions = tokens = calls = 0
    for result in folder.results():
        if result["error"]:
            raise UserError(f"A question failed, so the timing would mislead: {result['error']}")
        questions += 1
        tokens += sum(step["output_tokens"] for step in result["steps"])
        calls += len(result["steps"])
    return {
        "questions": questions,
        "calls": calls,
        "seconds": seconds,
        "questions_per_minute": 60 * questions / seconds,
        "tokens_per_second": tokens / seconds,
        "processor_seconds": used.ru_utime + used.ru_stime,
        "peak_memory_gb": peak_memory_gb(used),
    }


def peak_memory_gb(used: resource.struct_rusage) -> float:
    return used.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def _count_operations(models: list[Any]) -> list[int]:
    """A running total of the arithmetic in the models' linear layers. Attention is not counted."""
    total = [0]

    def count(_: Any, inputs: Any, output: Any) -> None:
        total[0] += 2 * inputs[0].numel() * output.shape[-1]

    for model in models:
        for module in model.modules():
            if "Linear" in type(module).__name__:
                module.register_forward_hook(count)
    return total


def _matrix_throughput(device: Any, dtype: Any) -> float:
    """The best GFLOP/s of a square matrix product."""
    import torch

    best = 0.0
    for side in _MATRIX_SIDES["cpu" if device.type == "cpu" else "gpu"]:
        matrix = torch.randn(side, side, device=device, dtype=dtype)
        for _ in range(8):
            started = time.perf_counter()
            (matrix @ matrix)[0, 0].item()
            best = max(best, 2 * side**3 / (time.perf_counter() - started) / 1e9)
    return best
