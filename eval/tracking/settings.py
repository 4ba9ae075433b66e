"""The `tracking` settings. conf/common.yaml explains each."""

from pydantic import BaseModel

from backends.validation import Count, Name, Switch

MAX_TRACES = 1000


class TrackingConfig(BaseModel, frozen=True, extra="allow"):
    enabled: Switch
    experiment: Name
    traces: Switch
    max_traces: Count = MAX_TRACES
