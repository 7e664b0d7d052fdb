"""How a running job talks to its caller."""

from collections.abc import Callable
from dataclasses import dataclass

from shardwright.schemas.errors import printable, spell_options


@dataclass(frozen=True)
class Progress:
    """One report from a running job: how far a step has come, or a note. `str()` gives it as one line.

    Attributes:
        done: The step's finished tasks. It is None for a note.
        total: All of the step's tasks. It is None for a note.
    """

    template: str
    done: int | None = None
    total: int | None = None

    @property
    def message(self) -> str:
        """The step's title, or the text of the note."""
        return printable(spell_options(self.template))

    def __str__(self) -> str:
        return self.message if self.total is None else f"{self.message}: {self.done:,} of {self.total:,} tasks done"


ProgressCallback = Callable[[Progress], object]
