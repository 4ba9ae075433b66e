"""Reads the YAML and JSON files that users write: specialists and prompts."""

import json
from pathlib import Path
from typing import Any

import yaml

from backends.errors import UserError
from backends.text_files import read_text


def read_mapping(file: Path, kind: str) -> dict[str, Any]:
    """The file's keys and values. Unlike Hydra, this leaves `${...}` in a prompt as it is."""
    text = read_text(file, f"{kind} file")
    try:
        content = json.loads(text) if file.suffix.lower() == ".json" else yaml.safe_load(text)
    except (ValueError, yaml.YAMLError) as error:
        raise UserError(
            f"The {kind} file {file} cannot be read: {error}\nPut quotes around text that has a colon."
        ) from error
    if not isinstance(content, dict):
        raise UserError(f"The {kind} file {file} must hold `key: value` entries.")
    return {str(key): value for key, value in content.items()}
