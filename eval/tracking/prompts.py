"""MLflow's prompt registry: a prompt for each stage, whose versions are its texts, so that any two can be compared."""

import re
from collections.abc import Mapping
from typing import Any

from mlflow import MlflowClient

from eval.records import fingerprint
from eval.tracking.store import encodable

_EXPERIMENTS = "_mlflow_experiment_ids"
"""The tag by which the UI lists a prompt under an experiment."""
_LONGEST_TEXT = 60_000


def register_prompts(client: MlflowClient, experiment: str, prompts: Mapping[str, Any], variant: str | None) -> str:
    """Returns Markdown links to the versions, for a run's description.

    MLflow's own links from a run open a prompt's newest version, whichever the run used.
    """
    links = []
    for stage, prompt in prompts.items():
        name, demos = "mccot." + re.sub(r"[^A-Za-z0-9_.-]", "_", stage), prompt["demos"]
        # Worked examples are the user's data, and the registry never lets go of a text.
        examples = f"\n\n({len(demos)} worked examples, {fingerprint(demos)[:8]})" if demos else ""
        text = encodable(prompt["instructions"])[:_LONGEST_TEXT] + examples or "(no instructions)"
        version = _version(client, experiment, name, text, variant or "")
        links.append(f"[{name} (v{version})](#/experiments/{experiment}/prompts/{name}?promptVersion={version})")
    return f"Prompts: {', '.join(links)}" if links else ""


def _version(client: MlflowClient, experiment: str, name: str, text: str, variant: str) -> int:
    """The client's `register_prompt` would use the caller's experiment, and make a version of the same text again."""
    prompt = client.get_prompt(name) or client.create_prompt(name)
    if f",{experiment}," not in (experiments := prompt.tags.get(_EXPERIMENTS, ",")):
        client.set_prompt_tag(name, _EXPERIMENTS, f"{experiments}{experiment},")
    version = next((own for own in client.search_prompt_versions(name, max_results=1000) if own.template == text), None)
    version = version or client.create_prompt_version(name, text, description=variant)
    alias = re.sub(r"[^A-Za-z0-9_-]", "_", variant)[:100]
    if alias and alias not in version.aliases:
        reserved = re.fullmatch(r"latest|v\d+", alias, re.IGNORECASE)
        client.set_prompt_alias(name, f"prompts-{alias}" if reserved else alias, version.version)
    return int(version.version)
