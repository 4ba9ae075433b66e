"""The public benchmarks. Each is a file here that defines `BENCHMARK`, named as its YAML in conf/dataset."""

import pkgutil
from functools import cache
from importlib import import_module

from eval.loaders.benchmarks.benchmark import Benchmark


@cache
def benchmarks() -> dict[str, Benchmark]:
    modules = {own.name: import_module(f"{__name__}.{own.name}") for own in pkgutil.iter_modules(__path__)}
    return {name: module.BENCHMARK for name, module in modules.items() if hasattr(module, "BENCHMARK")}
