"""The `dataset` settings. The files in conf/dataset explain each."""

from pydantic import BaseModel

from backends.validation import Name, Switch, Text


class DatasetConfig(BaseModel, frozen=True, extra="allow"):
    name: str
    path: Text | None = None
    root: Text | None = None
    hub: Name | None = None
    split: Name | None = None
    images: Text | None = None
    sheet: Text | None = None
    columns: dict[str, Text | None] = {}
    answer_type: Name = "all"
    swap_images: Switch = False
