"""Specialists are data: a name, and what the planner is told that it can do."""

import re
from collections.abc import Iterable
from pathlib import Path

from backends.errors import UserError
from programs.yaml_files import read_mapping

PAPER_SPECIALISTS = ("radiology", "anatomy", "pathology")
_SHIPPED = Path(__file__).parent.parent / "conf" / "specialist"
_TAKEN_NAMES = {"image", "question", "caption", "specialists", "patient_history", "rationale", "config", "signature"}


def load_specialists(sources: Iterable[str] = PAPER_SPECIALISTS) -> dict[str, str]:
    """Abilities by name. A source is a shipped specialist, a YAML file, or a folder of such files."""
    specialists: dict[str, str] = {}
    for source in sources:
        path = _SHIPPED / f"{source}.yaml" if source in PAPER_SPECIALISTS else Path(source).expanduser()
        files = (
            sorted(file for file in path.iterdir() if file.suffix.lower() in (".yaml", ".yml"))
            if path.is_dir()
            else [path]
        )
        if not files:
            raise UserError(f"{path} holds no specialist's .yaml file.")
        specialists.update(_read(file) for file in files)
    return specialists


def _read(file: Path) -> tuple[str, str]:
    entries = {key.lower(): value for key, value in read_mapping(file, "specialist").items()}
    abilities = entries.get("abilities")
    if isinstance(abilities, list):
        abilities = "; ".join(map(str, abilities))
    if not isinstance(abilities, str) or not abilities.strip():
        raise UserError(f"{file} needs `abilities:`, a sentence or a list that says what this specialist can do.")
    name = re.sub(r"[\W_]+", "_", str(entries.get("name") or file.stem).lower()).strip("_")
    if not name.isidentifier() or name in _TAKEN_NAMES:
        raise UserError(
            f"{file}: a specialist cannot be called {name!r}. Give another `name:` that starts with a letter."
        )
    return name, " ".join(abilities.split())
