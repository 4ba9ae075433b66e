"""A file's rows under our column names, with the problems that any such file can have."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from backends.errors import UserError
from eval.loaders.question_file.columns import Headings
from eval.loaders.question_file.image_finder import ImageMissing
from eval.loaders.question_file.nested import unfold
from eval.loaders.settings import FileConfig
from eval.loaders.tables import read_table
from eval.loaders.tables.cells import plain, shortened

Read = TypeVar("Read")

_MOST_LISTED = 200


@dataclass(slots=True)
class Row:
    number: int
    cells: dict[str, str]
    several: dict[str, dict[str, str]]
    """The cells of `Layout.several`."""
    extra: dict[str, str]


class Sheet:
    """`group` opens the names of the settings that a message advises."""

    def __init__(self, config: FileConfig, headings: Headings, group: str) -> None:
        if not config.path:
            raise UserError(f"This dataset needs your file: {group}path=questions.csv")
        self.file, self.group, self.config, self._headings = Path(config.path).expanduser(), group, config, headings
        self.left_out: Counter[str] = Counter()
        table, holders = unfold(read_table(self.file, headings.score, config.sheet, config.encoding, group), headings)
        if holders:  # A list that was mapped as the question or the answer has given both.
            mapped = {name: own for name, own in config.columns.items() if plain(str(own)) not in holders}
            self._headings = Headings(headings.required, mapped)
        self.header, self.problems, self.notes = table.header, table.problems, table.notes
        self.headless, self.mapped = table.headless, self._headings.mapped
        self.layout = self._headings.layout(table.header)
        self._check_header()
        self.rows = list(self._rows(table.rows))
        if holders:
            _number_shared_ids(self.rows)
        first_use: dict[str, Row] = {}
        for row in self.rows:
            if (first := first_use.setdefault(row.cells["id"], row)) is not row:
                self.problems.append(
                    (row.number, f"repeats the id {shortened(row.cells['id'])!r} of row {first.number}")
                )
        if not self.rows and not self.problems:
            raise UserError(f"{self.file} has a header but no questions.")

    def _rows(self, rows: list[tuple[int, list[str]]]) -> Iterator[Row]:
        single, several, used = self.layout.single, self.layout.several, set(self.layout.places)
        others = {place: heading for place, heading in enumerate(self.header) if heading and place not in used}
        telling = [place for place in (*used, *others) if place != single.get("id")]
        count = 0
        for number, row in rows:
            row = row + [""] * (len(self.header) - len(row))
            if not any(row[place] for place in telling):
                continue  # A template's numbered but unused row.
            count += 1
            cells = {name: row[place] for name, place in single.items()}
            cells["id"] = str(cells.get("id") or (f"row-{number}" if "id" in cells else count))
            yield Row(
                number,
                cells,
                {name: {label: row[place] for label, place in own.items()} for name, own in several.items()},
                {heading: str(row[place]) for place, heading in others.items()},
            )

    def _check_header(self) -> None:
        if not self.header:
            self.raise_problems()
            raise UserError(f"{self.file} is empty.")
        headings, mapped = [plain(heading) for heading in self.header], self.mapped
        given = self.layout.names | ({"answer"} if "alternatives" in self.layout.names else set())
        missing = {name: name for name in self._headings.required if name not in given}
        missing |= {name: own for name, wanted in mapped.items() for own in wanted if plain(own) not in headings}
        if missing:
            raise UserError(
                f"{self.file} has no column {', '.join(map(repr, missing.values()))}. Its columns are: "
                f"{', '.join(filter(None, self.header))[:400]}. Rename one, or map it: "
                f"{self.group}columns.{next(iter(missing))}=YOUR_HEADING"
            )
        if twice := [self.header[place] for place in self.layout.places if headings.count(headings[place]) > 1]:
            raise UserError(f"{self.file} has two columns called {twice[0]!r}. Rename or remove one.")

    def usable(self, read: Callable[[Row], Read]) -> list[Read]:
        """What `read` makes of each row. Its problems are raised together, unless the settings leave such rows out."""
        found = []
        for row in self.rows:
            try:
                found.append((row.number, read(row)))
            except UserError as error:
                if self.config.skip_missing and isinstance(error, ImageMissing):
                    self.left_out["no_image"] += 1
                else:
                    self.problems.append((row.number, str(error)))
        unusable = {number for number, _ in self.problems}
        kept = [own for number, own in found if number not in unusable]
        if not (self.config.skip_unusable and kept):
            self.raise_problems()
        elif unusable:
            self.left_out["unusable"] = len(unusable)
            self.notes.append(f"{len(unusable):,} row(s) were left out, such as row %d: %s" % min(self.problems))
        return kept

    def raise_problems(self) -> None:
        if problems := sorted(set(self.problems)):
            lines = [f"  row {number}: {problem}" for number, problem in problems[:_MOST_LISTED]]
            more = [f"  and {len(problems) - _MOST_LISTED} more"] * (len(problems) > _MOST_LISTED)
            for name, word in (("options", "option"), ("mask", "The mask")):
                if name in self.layout.names and any(word in problem for _, problem in problems):
                    more.append(f"If the file has no {name}, say so with {self.group}columns.{name}=[]")
            opening = f"{self.file} has {len(problems)} problem(s), so nothing was run:"
            raise UserError("\n".join([opening, *lines, *more, *self.notes]))


def _number_shared_ids(rows: list[Row]) -> None:
    """The questions of an entry share its id, and those under each image may count from 1 again."""
    uses = Counter(row.cells["id"] for row in rows)
    seen: Counter[str] = Counter()
    for row in rows:
        if uses[id_ := row.cells["id"]] > 1:
            seen[id_] += 1
            row.cells["id"] = f"{id_}-{seen[id_]}"
