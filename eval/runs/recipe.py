"""What a run is handed in place of a method, so that `eval` need not know how one is made."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from eval.runs.overlap import TunedOn


class Program(Protocol):
    def __call__(self, image: Any, question: str, context: str = "") -> Any: ...

    def roles(self) -> set[str]: ...

    def stages(self) -> Mapping[str, Any]: ...


@dataclass(frozen=True)
class Recipe:
    """How to make a run's program, and what to record of it."""

    build: Callable[[], Program]
    """Picklable, so that each Ray worker makes its own program."""
    options: dict[str, Any]
    variant: str
    prompts: dict[str, dict[str, Any]]
    """`instructions` and `demos`, by stage."""
    tuned_on: TunedOn = TunedOn()
    notes: list[str] = field(default_factory=list)
    label: str | None = None
    """The method's name, where that is not the `method` that was chosen."""
    depends: dict[str, Any] = field(default_factory=dict)
    """What else decides the answers."""
    code: dict[str, str] = field(default_factory=dict)
    """Hashes of a user's own code, by name."""
    sources: dict[str, str] = field(default_factory=dict)
    """The text of that code, by file name."""
    cases: str | None = None
    """The name of the solved cases that the method is handed."""
    case_images: Sequence[str] = ()
    """Those of their files that the vision model may be shown."""
