"""The `tracking` settings. conf/common.yaml explains each."""

from pydantic import BaseModel

from backends.validation import Name, Switch


class TrackingConfig(BaseModel, frozen=True, extra="allow"):
    enabled: Switch
    experiment: Name
    traces: Switch
