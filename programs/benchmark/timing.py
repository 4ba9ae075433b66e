"""Times one arm of the benchmark. Each arm has a process of its own, so that peak memory is its own too."""

import resource
import sys
import tempfile
import time
from dataclasses import replace
from itertools import cycle, islice
from typing import Any

from backends.budget import Budget
from backends.calls import Call, Turn
from backends.errors import UserError
from backends.local.engine import LocalEngine
from backends.roles import Models
from eval.loaders.datasets import sample
from eval.records import Settings
from eval.runs.experiment import answer_pending
from eval.runs.plan import Plan
from programs.build import recipe_of

_MATRIX_SIDES = {"cpu": (512, 1024, 2048), "gpu": (4096, 8192)}


def time_arm(settings: Settings, limit: int | None) -> dict[str, Any]:
    """Answer into a run folder as `programs.run` does. Loading the models and one warm-up call are not timed."""
    with tempfile.TemporaryDirectory() as folder:
        plan = Plan({**settings, "out": folder, "executor": {"name": "local"}}, recipe_of(settings))
        questions = plan.dataset.questions
        if settings["repeat_to"]:
            repeated = enumerate(islice(cycle(questions), settings["repeat_to"]))
            questions = [replace(q, id=str(number), question=f"{q.question} ({number})") for number, q in repeated]
        questions = sample(questions, limit, settings["seed"])
        plan.dataset = replace(plan.dataset, questions=questions)
        budget = Budget(settings["max_calls"], settings["max_cost"])
        models = Models.open(settings, plan.program.roles(), budget)
        engines = {model.engine for model in models.by_role.values()}
        for engine in engines:
            engine.reply(Call((Turn("user", "Hello."),), 2))
        local = [engine.load().checkpoint.model for engine in engines if isinstance(engine, LocalEngine)]
        operations = _count_operations(local)
        plan.folder.begin({}, question_ids=[question.id for question in questions])
        started = time.perf_counter()
        answer_pending(plan, models, questions, budget)
        seconds = time.perf_counter() - started
        tokens = calls = 0
        for result in plan.folder.results():
            if result["error"]:
                raise UserError(f"A question failed, so the timing would mislead: {result['error']}")
            tokens += sum(step["output_tokens"] for step in result["steps"])
            calls += len(result["steps"])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    figures = {
        "questions": len(questions),
        "calls": calls,
        "seconds": seconds,
        "questions_per_minute": 60 * len(questions) / seconds,
        "tokens_per_second": tokens / seconds,
        "peak_memory_gb": peak / 1e9,
    }
    if local:
        import torch

        if local[0].device.type == "cuda":
            figures["peak_gpu_memory_gb"] = torch.cuda.max_memory_allocated() / 1e9
        figures |= {
            "gflops": operations[0] / seconds / 1e9,
            "machine_gflops": _matrix_throughput(local[0].device, local[0].dtype),
        }
    return figures


def _count_operations(models: list[Any]) -> list[int]:
    """A running total of the arithmetic in the models' linear layers. Attention is not counted."""
    total = [0]

    def count(_: Any, inputs: Any, output: Any) -> None:
        total[0] += 2 * inputs[0].numel() * output.shape[-1]

    for model in models:
        for module in model.modules():
            if type(module).__name__ in ("Linear", "PrepackedLinear"):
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
