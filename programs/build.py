"""From settings to a program."""

from functools import cache, partial
from typing import Any

from hydra.utils import get_class

from backends.budget import Budget
from backends.imaging.images import View
from backends.preflight import announce
from backends.roles import Models, source_of
from eval.records import Recipe, Settings
from eval.settings import compose
from programs.method import Method
from programs.specialists import load_specialists
from programs.variants import Variant, read_variant, stage_prompts
from programs.yaml_files import CONF, read_mapping


def load(*overrides: str) -> Method:
    """A program with its models, from settings as on the command line.

    >>> program = load("model=smolvlm", "llm=smollm_small")
    >>> program("scan.dcm", "Which organ is shown?").answer
    """
    return ready_program(compose("ask", overrides))


def ready_program(settings: Settings) -> Method:
    program: Method = recipe_of(settings).build()  # type: ignore[assignment]
    announce(settings, [source_of(role, settings) for role in program.roles()])
    program.models = Models.open(settings, program.roles(), Budget(settings["max_calls"], settings["max_cost"]))
    program.view = View(**settings["image"])
    return program


def recipe_of(settings: Settings) -> Recipe:
    """The user's files are read here, once, so that Ray workers need none of them."""
    options = dict(settings["method"])
    if "specialists" in options:
        sources = [*_as_list(options["specialists"]), *_as_list(settings["add_specialists"])]
        options["specialists"] = load_specialists(sources)
    variant = read_variant(settings["choices"]["prompts"], settings["prompts"])
    build = partial(build_program, options, variant)
    program = build()
    idle = bool(variant.instructions) and not variant.instructions.keys() & program.stages().keys()
    notes = [f"The prompt variant {variant.name} changes no stage of {settings['choices']['method']}."] * idle
    return Recipe(build, options, variant.name, stage_prompts(program), variant.tuned_on, notes)


def build_program(options: dict[str, Any], variant: Variant) -> Method:
    """A program without models, from a `method` config."""
    program: Method = get_class(options["_target_"])(
        **{key: value for key, value in options.items() if key != "_target_"}
    )
    variant.apply(program, _known_stages)
    return program


@cache
def _known_stages() -> frozenset[str]:
    configs = (read_mapping(file, "method") for file in (CONF / "method").glob("*.yaml"))
    return frozenset(
        name for config in configs if "_target_" in config for name in get_class(config["_target_"])().stages()
    )


def _as_list(value: Any) -> list[str]:
    return [] if value is None else [str(item) for item in value] if isinstance(value, list) else [str(value)]
