"""Keeps released import paths working after their code has moved."""

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

MOVED: dict[str, tuple[str, ...]] = {
    "backends.adapter": ("backends.prompting.adapter",),
    "backends.addresses": ("backends.routed.addresses",),
    "backends.dicom": ("backends.imaging.dicom",),
    "backends.entailment": ("backends.local.entailment",),
    "backends.images": ("backends.imaging.images",),
    "backends.parsing": ("backends.prompting.parsing",),
    "backends.prompts": ("backends.prompting.prompts",),
    "backends.provider_errors": ("backends.routed.provider_errors",),
    "backends.rasters": ("backends.imaging.rasters",),
    "backends.routed": ("backends.routed.engine",),
    "backends.similarity": ("backends.local.similarity",),
    "backends.throttle": ("backends.routed.throttle",),
    "backends.windows": ("backends.imaging.windows",),
    "eval.breakdowns": ("eval.analysis.breakdowns",),
    "eval.cluster": ("eval.runs.cluster",),
    "eval.cluster_worker": ("eval.runs.cluster_worker",),
    "eval.differences": ("eval.analysis.differences",),
    "eval.estimate": ("eval.runs.estimate",),
    "eval.experiment": ("eval.runs.experiment",),
    "eval.judges": ("eval.grading.judges",),
    "eval.metrics": ("eval.grading.metrics",),
    "eval.nli_judge": ("eval.grading.nli_judge",),
    "eval.overlap": ("eval.runs.overlap",),
    "eval.plan": ("eval.runs.plan",),
    "eval.progress": ("eval.runs.progress",),
    "eval.runner": ("eval.runs.runner", "eval.threads"),
    "eval.scoring": ("eval.runs.scoring",),
    "eval.stats": ("eval.analysis.stats",),
    "eval.store": ("eval.runs.store",),
    "eval.study": ("eval.analysis.study",),
    "eval.summary": ("eval.runs.summary",),
    "eval.tables": ("eval.analysis.tables",),
    "eval.traces": ("eval.tracking.traces",),
    "eval.tracking": ("eval.tracking.entries",),
    "programs.loopback": ("programs.benchmark.loopback",),
    "programs.timing": ("programs.benchmark.timing",),
}
"""Each released module, with the modules that hold its names now. One that still exists calls `forwarding` itself."""


def forwarding(module: str) -> Callable[[str], Any]:
    """A module's `__getattr__`, which finds the names and submodules that have left it."""

    def find(name: str) -> Any:
        if f"{module}.{name}" in MOVED:
            return import_module(f"{module}.{name}")
        # `from package import submodule` asks here first, and must not set off the imports below.
        if not name.startswith("__") and not _is_submodule(module, name):
            for home in map(import_module, MOVED.get(module, ())):
                if hasattr(home, name):
                    return getattr(home, name)
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    return find


def _is_submodule(package: str, name: str) -> bool:
    return hasattr(sys.modules[package], "__path__") and find_spec(f"{package}.{name}") is not None


class _OldPaths(MetaPathFinder, Loader):
    """Asked last, so only for modules that no longer have a file."""

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(fullname, self) if fullname in MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        homes = [import_module(name) for name in MOVED[module.__name__]]
        if len(homes) == 1:
            sys.modules[module.__name__] = homes[0]  # The module itself, so that patching either patches both.
            return
        for home in reversed(homes):
            vars(module).update({name: value for name, value in vars(home).items() if not name.startswith("__")})


sys.meta_path.append(_OldPaths())
