"""Where the keys and values of running sequences lie, within a limit in bytes."""

import math
from dataclasses import dataclass
from typing import Any

import torch

_PARTS = 6
"""No shelf takes more than one such part of the room, and one part is kept free. So a shelf can always be copied."""
_FIRST_ROWS = 8


class NoRoom(Exception):
    """Another sequence has to leave first."""


@dataclass(eq=False)
class Place:
    """Where one sequence's keys and values lie."""

    shelf: "Shelf"
    row: int
    length: int = 0

    def span(self, start: int, end: int) -> torch.Tensor:
        return self.shelf.states[:, :, self.row, :, start:end]

    def move(self, shelf: "Shelf", row: int) -> None:
        shelf.states[:, :, row, :, : self.length] = self.span(0, self.length)
        self.shelf, self.row = shelf, row


class Shelf:
    """Keys and values as [layer, key or value, row, head, position, feature], with the rows in use at the front."""

    def __init__(self, empty: torch.Tensor) -> None:
        self.states = empty
        self.width = empty.shape[4]
        self.places: list[Place] = []
        self._touched = 0
        """The rows after these were never written, and on a CPU they take no memory yet."""

    @property
    def rows(self) -> int:
        return self.states.shape[2]

    def make_room(self, most_rows: float = math.inf) -> int:
        if len(self.places) == self.rows:
            self.resize(int(min(most_rows, max(_FIRST_ROWS, 3 * self.rows))))
        if len(self.places) == self._touched:
            self.states[:, :, self._touched] = 0  # A masked position still spreads a NaN.
            self._touched += 1
        return len(self.places)

    def vacate(self, row: int) -> None:
        last = self.places.pop()
        if row < len(self.places):
            last.move(self, row)
            self.places[row] = last
        if len(self.places) <= self._touched // 4:
            self.resize(len(self.places) * 3)

    def resize(self, rows: int) -> None:
        layers, _, _, *rest = self.states.shape
        states = self.states.new_empty(layers, 2, rows, *rest)
        states[:, :, : len(self.places)] = self.states[:, :, : len(self.places)]
        self.states, self._touched = states, len(self.places)


class Shelves:
    """Holds at most `room` bytes, spare rows and the copy of a growing shelf included. A lone sequence may pass it."""

    def __init__(self, config: Any, dtype: torch.dtype, device: torch.device) -> None:
        heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
        features = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
        self._token = torch.zeros(config.num_hidden_layers, 2, 1, heads, 1, features, dtype=dtype, device=device)
        self.bytes_per_token = self._token.nbytes
        self.room = math.inf
        self._shelves: list[Shelf] = []
        """Of those with one width, all but the last are full."""

    @property
    def usable(self) -> float:
        """The most that `bytes_in_use` can reach."""
        return self.room * (1 - 1 / _PARTS)

    @property
    def bytes_in_use(self) -> int:
        return self.bytes_per_token * sum(shelf.width * len(shelf.places) for shelf in self._shelves)

    @property
    def bytes_held(self) -> int:
        return sum(shelf.states.nbytes for shelf in self._shelves)

    def bytes_for(self, length: int) -> int:
        return self.bytes_per_token * _width(length)

    def add(self, length: int) -> Place:
        shelf = self._with_free_row(length, alone=not self._shelves)
        shelf.places.append(Place(shelf, len(shelf.places)))
        return shelf.places[-1]

    def widen(self, place: Place, length: int) -> None:
        """Move a sequence that is outgrowing its shelf."""
        if length <= place.shelf.width:
            return
        shelf = self._with_free_row(length, alone=sum(len(own.places) for own in self._shelves) == 1)
        left = Place(place.shelf, place.row)
        place.move(shelf, len(shelf.places))
        shelf.places.append(place)
        self.remove(left)

    def remove(self, place: Place) -> None:
        shelf, row = place.shelf, place.row
        last = self._last(shelf.width) or shelf
        if last is not shelf:
            filler = shelf.places[row] = last.places[-1]
            filler.move(shelf, row)
            row = len(last.places) - 1
        last.vacate(row)
        if not last.places:
            self._shelves.remove(last)

    def clear(self) -> None:
        for shelf in self._shelves:
            shelf.places.clear()
            shelf.resize(0)  # A shelf and its places refer to one another, so dropping them frees nothing yet.
        self._shelves.clear()

    def _last(self, width: int) -> Shelf | None:
        return next((shelf for shelf in reversed(self._shelves) if shelf.width == width), None)

    def _with_free_row(self, length: int, alone: bool) -> Shelf:
        width, row_bytes = _width(length), self.bytes_for(length)
        shelf = self._last(width)
        if shelf and len(shelf.places) < shelf.rows:
            shelf.make_room()
            return shelf
        if self.bytes_in_use + row_bytes > self.usable and not alone:
            raise NoRoom
        for other in self._shelves:
            if self.bytes_held + row_bytes > self.usable and len(other.places) < other.rows:
                other.resize(len(other.places))
        if not shelf or (shelf.rows + 1) * row_bytes > self.room / _PARTS:
            layers, _, _, heads, _, features = self._token.shape
            shelf = Shelf(self._token.new_zeros(layers, 2, 0, heads, width, features))
            self._shelves.append(shelf)
        most_bytes = min(self.room / _PARTS, self.usable - self.bytes_held + shelf.states.nbytes)
        shelf.make_room(max(shelf.rows + 1, most_bytes / row_bytes))
        return shelf


def _width(length: int) -> int:
    power = 1 << (max(length, 128) - 1).bit_length()
    return power * 3 // 4 if 128 < length <= power * 3 // 4 else power
