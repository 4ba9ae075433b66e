"""What the rest of the product asks of MLflow."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from eval.runs.store import RunFolder
from eval.tracking.settings import TrackingConfig


def track_run(folder: RunFolder, config: TrackingConfig) -> bool:
    if not config.enabled:
        return True
    from eval.tracking import entries

    return entries.track_run(folder, config.model_dump())


def track_compilation(
    config: TrackingConfig, name: str, settings: Mapping[str, Any], metrics: Mapping[str, Any], file: Path
) -> bool:
    if not config.enabled:
        return True
    from eval.tracking import entries

    return entries.track_compilation(config.model_dump(), name, settings, metrics, file)
