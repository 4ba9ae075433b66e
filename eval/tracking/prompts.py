"""MLflow's prompt registry: a prompt for each stage, whose versions are its texts, so that any two can be compared."""

import json
import re
from collections.abc import Mapping
from typing import Any

from mlflow.entities import Run
from mlflow.prompt.constants import PROMPT_ASSOCIATED_RUN_IDS_TAG_KEY, PROMPT_EXPERIMENT_IDS_TAG_KEY

from eval.tracking.store import Store, encodable

_RUN_TAGS = (PROMPT_ASSOCIATED_RUN_IDS_TAG_KEY, "mlflow.prompt.run_ids")
"""Python's `list_logged_prompts` reads the first, and the UI the second."""
_LINKED_PROMPTS = "mlflow.linkedPrompts"
_MOST_LINKED_RUNS = 1500
"""As many as a tag holds."""
_LONGEST_TEXT = 60_000


def link_prompts(store: Store, run: Run, prompts: Mapping[str, Mapping[str, Any]], variant: str | None) -> None:
    """The client's `register_prompt` and `link_prompt_version_to_run` would use the caller's store and experiment."""
    linked = json.loads(run.data.tags.get(_LINKED_PROMPTS, "[]"))
    for stage, prompt in prompts.items():
        name = "mccot." + re.sub(r"[^A-Za-z0-9_.-]", "_", stage)
        examples = f"\n\nWorked examples:\n{json.dumps(prompt['demos'], indent=1)}" if prompt["demos"] else ""
        text = encodable(prompt["instructions"] + examples)[:_LONGEST_TEXT] or "(no instructions)"
        link = {"name": name, "version": _link_version(store, run, name, text, variant or "")}
        linked += [link] * (link not in linked)
    if linked:
        store.set_tags(run, {_LINKED_PROMPTS: json.dumps(linked)})


def _link_version(store: Store, run: Run, name: str, text: str, variant: str) -> str:
    client, experiment = store.client, run.info.experiment_id
    prompt = client.get_prompt(name) or client.create_prompt(name)
    if f",{experiment}," not in (experiments := prompt.tags.get(PROMPT_EXPERIMENT_IDS_TAG_KEY, ",")):
        client.set_prompt_tag(name, PROMPT_EXPERIMENT_IDS_TAG_KEY, f"{experiments}{experiment},")
    version = next((own for own in client.search_prompt_versions(name, max_results=1000) if own.template == text), None)
    version = version or client.create_prompt_version(name, text, description=variant)
    for tag in _RUN_TAGS:
        runs = list(filter(None, version._tags.get(tag, "").split(",")))
        if run.info.run_id not in runs:
            runs = [*runs, run.info.run_id][-_MOST_LINKED_RUNS:]
            client.set_prompt_version_tag(name, version.version, tag, ",".join(runs))
    alias = re.sub(r"[^A-Za-z0-9_-]", "_", variant)[:100]
    if alias and alias not in version.aliases:
        reserved = re.fullmatch(r"latest|v\d+", alias, re.IGNORECASE)
        client.set_prompt_alias(name, f"prompts-{alias}" if reserved else alias, version.version)
    return str(version.version)
