"""The `tracking` settings, which conf/common.yaml explains, and where the store is."""

import os
from pathlib import Path

from pydantic import BaseModel

from backends.routed.addresses import host_of, is_loopback
from backends.validation import Count, Name, Switch

SQLITE = "sqlite:///"
MAX_TRACES = 1000


class TrackingConfig(BaseModel, frozen=True, extra="forbid"):
    enabled: Switch = True
    experiment: Name = "mccot"
    traces: Switch = True
    max_traces: Count = MAX_TRACES

    @property
    def destination(self) -> str | None:
        """The host that runs are logged to, unless that is this machine."""
        uri = tracking_uri()
        if uri.startswith("databricks"):
            return "Databricks" if self.enabled else None
        return (host_of(uri) or None) if self.enabled and "://" in uri and not is_loopback(uri) else None


def tracking_uri() -> str:
    uri = os.environ.get("MLFLOW_TRACKING_URI") or f"{SQLITE}mlflow.db"
    return f"{SQLITE}{Path(uri.removeprefix(SQLITE)).absolute()}" if uri.startswith(SQLITE) else uri


def sqlite_file() -> Path | None:
    uri = tracking_uri()
    return Path(uri.removeprefix(SQLITE).partition("?")[0]) if uri.startswith(SQLITE) else None
