"""From settings to a program."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

from backends.budget import Budget
from backends.errors import UserError
from backends.imaging.images import View
from backends.preflight import announce
from backends.roles import Models, source_of
from eval.records import Recipe, Settings, fingerprint
from eval.settings import compose, method_config
from programs.cases.opening import open_archive, suited
from programs.method import Method
from programs.custom.code import makeup_of
from programs.custom.method import OwnMethod
from programs.specialists import load_specialists
from programs.targets import arguments_of, as_method, instantiate, is_shipped, locate
from programs.variants import Variant, read_variant, stage_prompts
from programs.yaml_files import CONF, read_mapping

logger = logging.getLogger(__name__)

AnyMethod = Callable[..., Any]
"""A DSPy module or a function that takes `image` and `question`, or a class of such modules."""


def load(*overrides: str, method: AnyMethod | None = None) -> Method:
    """A program with its models, from settings as on the command line, and perhaps a `method` of your own.

    >>> program = load("model=smolvlm", "llm=smollm_small")
    >>> program("scan.dcm", "Which organ is shown?").answer
    """
    return ready_program(compose("ask", overrides), method)


def ready_program(settings: Settings, method: AnyMethod | None = None) -> Method:
    recipe = recipe_of(settings, method)
    program: Method = recipe.build()  # type: ignore[assignment]
    for note in recipe.notes:
        logger.warning("%s", note)
    announce(settings, [source_of(role, settings) for role in program.roles()], with_cases=program.shows_cases)
    program.models = Models.open(settings, program.roles(), Budget(settings["max_calls"], settings["max_cost"]))
    program.view = View(**settings["image"])
    return program


def recipe_of(settings: Settings, method: AnyMethod | None = None) -> Recipe:
    """The user's files are read here, once, so that Ray workers need none of them. `method` replaces the setting."""
    variant = read_variant(settings["choices"]["prompts"], settings["prompts"])
    recipe = _from_settings(settings, variant) if method is None else _from_object(method, variant)
    program: Method = recipe.build()  # type: ignore[assignment]
    idle = bool(variant.instructions) and not variant.instructions.keys() & program.stages().keys()
    name = recipe.label or settings["choices"]["method"]
    notes = [f"The prompt variant {variant.name} changes no stage of {name}."] * idle
    return replace(recipe, prompts=stage_prompts(program), tuned_on=variant.tuned_on, notes=[*recipe.notes, *notes])


def settings_of(recipe: Recipe, settings: Settings) -> Settings:
    """As they are recorded: with a user's own method in place of the one that was chosen."""
    if "attributes" not in recipe.options:
        return settings
    return {**settings, "method": recipe.options, "choices": {**settings["choices"], "method": recipe.label}}


def build_program(options: dict[str, Any], variant: Variant, handed: dict[str, Any] | None = None) -> Method:
    """A program without models, from a `method` config. `handed` holds arguments that are no settings."""
    return _with_prompts(as_method(_made(options, handed or {})), variant)


def _from_settings(settings: Settings, variant: Variant) -> Recipe:
    choice, inherited = settings["choices"]["method"], settings["method"]
    replaced = choice in _shipped() and _target_of(choice) != inherited["_target_"]
    label = _short(inherited) if replaced or choice == inherited["_target_"] else None
    innermost = options = _options(inherited, settings, choice if replaced else None)
    if _wraps(options):
        if inherited["wraps"] != "direct":
            label = f"{label or choice}_{inherited['wraps'].rpartition('.')[2]}"
        innermost = innermost["wraps"]
    archive = open_archive(settings, "archive" in (arguments_of(locate(innermost["_target_"])) or ()))
    recipe = Recipe(partial(build_program, options, variant), options, variant.name, {}, label=label)
    if archive:
        build = partial(build_program, options, variant, {"archive": archive.cases})
        recipe = replace(
            recipe, build=build, depends={"cases": archive.identity}, cases=archive.name, notes=archive.notes
        )
    if not is_shipped(innermost["_target_"]):
        makeup = makeup_of(_made(innermost, {"archive": None}))
        recipe = replace(recipe, code=makeup.code | {"its attributes": makeup.state})
    return recipe


def _from_object(method: AnyMethod, variant: Variant) -> Recipe:
    if not callable(method):
        raise UserError(f'method= takes a DSPy module or a function, not {method!r}. Name others as "method=direct".')
    made = instantiate(method, {})
    named = method.func if isinstance(method, partial) else method
    named = named if hasattr(named, "__qualname__") else type(named)
    makeup, label = makeup_of(made), named.__name__.strip("<>")
    # Edited code meets its old folder, and is refused there. Lambdas have no name by which to tell edits from others.
    state = fingerprint([makeup.state, makeup.code if label == "lambda" else None])
    options = {"_target_": f"{named.__module__}.{named.__qualname__}", "attributes": state}
    return Recipe(partial(_wrapped, made, variant), options, variant.name, {}, label=label, code=makeup.code)


def _wrapped(made: AnyMethod, variant: Variant) -> Method:
    return _with_prompts(OwnMethod(made), variant)


def _with_prompts(program: Method, variant: Variant) -> Method:
    variant.apply(program, _known_stages)
    return program


def _options(config: dict[str, Any], settings: Settings, replaced: str | None = None) -> dict[str, Any]:
    """`replaced` is the shipped method whose `_target_` was overridden. Its settings stay if they still fit."""
    options = dict(config)
    if replaced and (taken := arguments_of(locate(options["_target_"]))) is not None:
        for name in method_config(replaced, settings).keys() - taken - {"_target_"}:
            options.pop(name, None)
    if "specialists" in options:
        sources = [*_as_list(options["specialists"]), *_as_list(settings["add_specialists"])]
        options["specialists"] = load_specialists(sources)
    if _wraps(options):
        inner = method_config(str(options["wraps"]), settings)
        if _wraps(inner):
            raise UserError(f"method.wraps={options['wraps']} would vote on votes. Raise method.samples instead.")
        options["wraps"] = _options(inner, settings)
    return suited(options, settings)


def _made(options: dict[str, Any], handed: dict[str, Any]) -> AnyMethod:
    target = locate(options["_target_"])
    arguments = {key: value for key, value in options.items() if key != "_target_"}
    if _wraps(options):
        arguments["wraps"] = as_method(_made(arguments["wraps"], handed))
    return instantiate(
        target, arguments, {name: own for name, own in handed.items() if name in (arguments_of(target) or ())}
    )


def _wraps(options: dict[str, Any]) -> bool:
    return "wraps" in options and is_shipped(options["_target_"])


def _short(config: dict[str, Any]) -> str:
    return str(config["_target_"]).rpartition(".")[2]


@cache
def _shipped() -> dict[str, dict[str, Any]]:
    return {file.stem: read_mapping(file, "method") for file in (CONF / "method").glob("*.yaml")}


def _target_of(choice: str) -> str:
    """An ablation's file takes it from the first of its defaults."""
    config = _shipped()[choice]
    return str(config.get("_target_") or _target_of(config["defaults"][0]))


@cache
def _known_stages() -> frozenset[str]:
    targets = {_target_of(choice) for choice in _shipped()}
    return frozenset(name for target in targets if is_shipped(target) for name in locate(target)().stages())


def _as_list(value: Any) -> list[str]:
    return [] if value is None else [str(item) for item in value] if isinstance(value, list) else [str(value)]
