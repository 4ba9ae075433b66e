"""Compiling prompts from Python. docs/api.md has an example."""

from eval.settings import compose
from optimize.compiler import Compiled, compile_method
from optimize.settings import OptimizeConfig
from programs.build import AnyMethod


def optimize(*settings: str, method: AnyMethod | None = None) -> Compiled:
    """Compile as `mccot optimize` does with these settings. `method` itself is left as it is."""
    return compile_method(compose(OptimizeConfig, settings), method)
