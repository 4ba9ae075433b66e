"""From settings to a program."""

import inspect
import logging
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any, TypeVar

from backends.errors import UserError, nearest
from backends.roles import Models, source_of
from eval.command import CONF
from eval.config import Config
from eval.preflight import announce
from eval.records import fingerprint
from eval.runs.recipe import Recipe
from eval.settings import compose, method_config
from programs.cases.loading import load_archive, with_size_defaults
from programs.custom.identity import identity_of
from programs.custom.method import CustomMethod
from programs.custom.sources import sources_of
from programs.follow_up import FOLLOW_UPS
from programs.method import Method
from programs.specialists import PAPER_SPECIALISTS, load_specialists
from programs.targets import arguments_of, as_method, default_of, instantiate, is_shipped, locate
from programs.variants import Variant, read_variant, stage_prompts
from programs.yaml_files import read_mapping

logger = logging.getLogger(__name__)

Kind = TypeVar("Kind", bound=Config)
AnyMethod = Callable[..., Any]
"""A DSPy module or a function that takes `image` and `question`, or a class of such modules."""


def load(*overrides: str, method: AnyMethod | None = None) -> Method:
    """A program with its models, from settings as on the command line, and perhaps a `method` of your own.

    >>> program = load("model=smolvlm", "llm=smollm_small")
    >>> program("scan.dcm", "Which organ is shown?").answer
    """
    return ready_program(compose(Config, overrides), method)


def ready_program(config: Config, method: AnyMethod | None = None) -> Method:
    recipe = recipe_of(config, method)
    program: Method = recipe.build()  # type: ignore[assignment]
    for note in recipe.notes:
        logger.warning("%s", note)
    used = [source_of(role, config) for role in program.roles()]
    announce(config, used, with_cases=program.shows_cases, images=recipe.case_images)
    program.models, program.view = Models.open(config, program.roles(), config.budget()), config.image
    return program


def recipe_of(config: Config, method: AnyMethod | None = None) -> Recipe:
    """The user's files are read here, once, so that Ray workers need none of them. `method` replaces the setting."""
    variant = read_variant(str(config.choices["prompts"]), config.prompts)
    recipe = _from_settings(config) if method is None else _from_object(method, config)
    build = partial(
        _prepared, recipe.build, variant, bool(recipe.code or method), config.confidence, config.confidence_samples
    )
    program = build()
    _check_limits(config, program)
    idle = bool(variant.instructions) and not variant.instructions.keys() & stage_prompts(program).keys()
    notes = [
        f"The prompt variant {variant.name} changes no stage of {recipe.label or config.choices['method']}."
    ] * idle
    confidence = {
        "auto": {},
        "none": {"confidence": "none"},
        "samples": {"confidence": f"{config.confidence_samples} samples"},
    }
    return replace(
        recipe,
        build=build,
        variant=variant.name,
        prompts=stage_prompts(program),
        tuned_on=variant.tuned_on,
        depends=recipe.depends | confidence[config.confidence],
        notes=[*recipe.notes, *notes],
    )


def settings_of(recipe: Recipe, config: Kind) -> Kind:
    """With a user's own method in place of the one that was chosen."""
    is_own = "attributes" in recipe.options
    return config.changed({"method": recipe.options, "choices.method": recipe.label}) if is_own else config


def _prepared(make: Callable[[], Any], variant: Variant, has_user_code: bool, confidence: str, samples: int) -> Method:
    program: Method = make()
    variant.apply(program, _known_stages)
    if has_user_code:
        program.has_user_code = True
    if confidence != "auto":
        program.set_confidence(confidence, samples)
    return program


def _check_limits(config: Config, program: Method) -> None:
    """A token limit for a stage that nothing has would never apply."""
    if getattr(program, "needs_all_roles", False):  # Its predictors are only made, and named, while it answers.
        return
    own = {"default", "answer", "field", "reflect", *FOLLOW_UPS, *program.stages()}
    for setting in {source_of(role, config) for role in program.roles()}:
        for stage in config.model_named(setting).max_tokens or ():
            if stage not in own and stage not in _known_stages():
                guess = nearest(stage, own | _known_stages())
                raise UserError(f"{setting}.max_tokens.{stage} names a stage that no method has.{guess}")


def _from_settings(config: Config) -> Recipe:
    choice, inherited = str(config.choices["method"]), config.method
    replaced = choice in _shipped() and _target_of(choice) != inherited["_target_"]
    label = inherited["_target_"].rpartition(".")[2] if replaced or choice == inherited["_target_"] else None
    innermost = options = _options(inherited, config, choice if replaced else None)
    if _wraps(options):
        if inherited["wraps"] != "direct":
            label = f"{label or choice}_{inherited['wraps'].rpartition('.')[2]}"
        innermost = innermost["wraps"]
    recipe = Recipe(partial(_program, options), options, "", {}, label=label)
    if "archive" in (arguments_of(locate(innermost["_target_"])) or ()):
        archive = load_archive(config)
        build, depends = partial(_program, options, archive=archive.cases), {"cases": archive.identity}
        shown = [path for case in archive.cases.cases for path in case.paths] if innermost.get("images") != 0 else []
        recipe = replace(
            recipe, build=build, depends=depends, cases=archive.name, case_images=shown, notes=archive.notes
        )
    if not is_shipped(innermost["_target_"]):
        identity = identity_of(_made(innermost, archive=None))
        recipe = replace(
            recipe, code=identity.code | {"its attributes": identity.state}, sources=sources_of(identity.definitions)
        )
    return recipe


def _from_object(method: AnyMethod, config: Config) -> Recipe:
    if not callable(method):
        raise UserError(f'method= takes a DSPy module or a function, not {method!r}. Name others as "method=direct".')
    made = instantiate(
        method,
        {},
        {"specialists": _specialists(config.specialists, config)} if _wants_specialists(method, config) else {},
    )
    named = method.func if isinstance(method, partial) else method
    named = named if hasattr(named, "__qualname__") else type(named)
    identity, label = identity_of(made), named.__name__.strip("<>")
    # Edited code meets its old folder, and is refused there. Lambdas have no name by which to tell edits from others.
    state = fingerprint([identity.state, identity.code if label == "lambda" else None])
    options = {"_target_": f"{named.__module__}.{named.__qualname__}", "attributes": state}
    return Recipe(
        partial(CustomMethod, made),
        options,
        "",
        {},
        label=label,
        code=identity.code,
        sources=sources_of(identity.definitions),
    )


def _options(method: dict[str, Any], config: Config, replaced: str | None = None) -> dict[str, Any]:
    """`replaced` is the shipped method whose `_target_` was overridden. Its settings stay if they still fit."""
    options = dict(method)
    if replaced and (taken := arguments_of(locate(options["_target_"]))) is not None:
        for name in method_config(replaced, config).keys() - taken - {"_target_"}:
            options.pop(name, None)
    if "specialists" not in options and _wants_specialists(locate(options["_target_"]), config):
        options["specialists"] = config.specialists
    if "specialists" in options:
        options["specialists"] = _specialists(options["specialists"], config)
    if _wraps(options):
        inner = method_config(str(options["wraps"]), config)
        if _wraps(inner):
            raise UserError(f"method.wraps={options['wraps']} would vote on votes. Raise method.samples instead.")
        options["wraps"] = _options(inner, config)
    return with_size_defaults(options, config)


def _program(options: dict[str, Any], **handed: Any) -> Method:
    """`handed` holds arguments that are no settings."""
    return as_method(_made(options, **handed))


def _made(options: dict[str, Any], **handed: Any) -> AnyMethod:
    target = locate(options["_target_"])
    arguments = {key: value for key, value in options.items() if key != "_target_"}
    if _wraps(options):
        arguments["wraps"] = _program(arguments["wraps"], **handed)
    taken = arguments_of(target) or ()
    return instantiate(target, arguments, {name: own for name, own in handed.items() if name in taken})


def _wants_specialists(target: Any, config: Config) -> bool:
    """An argument `specialists` that defaults to None, as MC-CoT's does, already stands for the paper's."""
    if "specialists" not in (arguments_of(target) or ()):
        return False
    default = default_of(target, "specialists")
    chosen = [*_as_list(config.specialists), *_as_list(config.add_specialists)]
    return default is inspect.Parameter.empty or (default is None and chosen != list(PAPER_SPECIALISTS))


def _specialists(sources: Any, config: Config) -> dict[str, str]:
    return load_specialists([*_as_list(sources), *_as_list(config.add_specialists)])


def _wraps(options: dict[str, Any]) -> bool:
    return "wraps" in options and is_shipped(options["_target_"])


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
    programs = [Method().surveyor(), *(locate(target)() for target in targets if is_shipped(target))]
    return frozenset(stage.name for program in programs for stage in program.predictors())


def _as_list(value: Any) -> list[str]:
    return [] if value is None else [str(item) for item in value] if isinstance(value, list) else [str(value)]
