"""Prompt variants: instructions by stage, written by a user or compiled by an optimiser."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from backends.errors import UserError, nearest
from backends.prompting.message_images import groups_in
from backends.prompting.prompts import image_fields
from eval.runs.overlap import TunedOn
from programs.method import Method
from programs.yaml_files import read_mapping

FORMAT_VERSION = 1
"""Of prompts.json. docs/tuning.md describes it."""


@dataclass(frozen=True)
class Variant:
    name: str
    instructions: dict[str, str] = field(default_factory=dict)
    demos: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    tuned_on: TunedOn = TunedOn()

    def apply(self, program: Method, known_stages: Callable[[], Collection[str]]) -> None:
        """Give `program` these prompts. Stages of other methods are passed over, and any other name is an error."""
        stages = program.stages()
        for name, instructions in self.instructions.items():
            if name in stages:
                stages[name].signature = stages[name].signature.with_instructions(instructions)
                stages[name].demos = list(self.demos.get(name, []))
            elif name in [stage.name for stage in program.surveyor().predictors()]:
                program.survey_instructions = {**program.survey_instructions, name: instructions}
            elif name not in known_stages():
                guess = nearest(name, [*stages, *known_stages()])
                raise UserError(
                    f"The prompt variant {self.name} names a stage {name}, which no method has.{guess} This method's "
                    f"stages are: {', '.join(stages)}."
                )


def read_variant(name: str, config: Mapping[str, Any]) -> Variant:
    """The variant that the `prompts` setting describes."""
    entries = {key: value for key, value in config.items() if key != "path"}
    if "path" in config:
        if not config["path"]:
            raise UserError("prompts=file needs your variant or compiled prompts: prompts.path=prompts.json")
        file = Path(str(config["path"])).expanduser()
        file = file / "prompts.json" if file.is_dir() else file
        content = read_mapping(file, "prompt")
        if "format_version" in content:
            return _compiled(file, content)
        name, entries = file.stem, {**content, **entries}
    for stage, text in entries.items():
        if not isinstance(text, str) or not text.strip():
            raise UserError(f"In the prompt variant {name}, `{stage}` must be followed by its instruction, as text.")
    return Variant(name, {stage.strip().lower(): text.strip() for stage, text in entries.items()})


def stage_prompts(program: Method) -> dict[str, dict[str, Any]]:
    """Each stage's instruction and worked examples as plain data, with no image."""
    prompts: dict[str, dict[str, Any]] = {
        name: {"instructions": text, "demos": []} for name, text in program.survey_instructions.items()
    }
    for name, stage in program.stages().items():
        kept = [key for key in stage.signature.fields if key not in image_fields(stage.signature)]
        demos = [
            {
                key: to_jsonable_python(demo[key], fallback=str)
                for key in kept
                if key in demo and not groups_in(demo[key])
            }
            for demo in stage.demos
        ]
        prompts[name] = {"instructions": stage.signature.instructions, "demos": demos}
    return prompts


def _compiled(file: Path, content: dict[str, Any]) -> Variant:
    if content["format_version"] != FORMAT_VERSION:
        raise UserError(
            f"{file} has format version {content['format_version']}, and this release reads version "
            f"{FORMAT_VERSION}. Upgrade MC-CoT."
        )
    try:
        stages = content["stages"]
        return Variant(
            f"compiled_{content['optimizer']}",
            {name: stage["instructions"].strip() for name, stage in stages.items()},
            {name: [dict(demo) for demo in stage["demos"]] for name, stage in stages.items()},
            TunedOn.read(file, content),
        )
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise UserError(f"{file} is not laid out like compiled prompts ({error!r}). Compile them again.") from error
