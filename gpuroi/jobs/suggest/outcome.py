"""What a project hands to its callers."""

from dataclasses import dataclass

from gpuroi.box import Box
from gpuroi.labels.project_state import Kind
from gpuroi.models.answers.score import Score
from gpuroi.models.base import Model


@dataclass(frozen=True)
class Square:
    id: str
    slide: str
    box: Box
    """In level-0 pixels."""
    label: str | None
    """A class or "Ignore*"; None while it waits for an answer."""
    kind: Kind
    answered_at: float | None = None
    """Unix time, for an answer from the browser."""


@dataclass(frozen=True, repr=False)
class Suggestion:
    added: list[Square]
    pending: int
    """The squares without an answer, these among them."""
    answers: int
    model: Model | None
    """From the answers so far. It is also in the project, as model.safetensors."""
    score: Score | None
    failed: dict[str, str]
    """The slides that could not be used, each with its message."""

    def __repr__(self) -> str:
        about = [f"{len(self.added)} squares added", f"{self.pending} to answer", f"{self.answers} answered"]
        about += ["accuracy {:.2f} ({:.2f} to {:.2f})".format(*self.score.accuracy)] if self.score else []
        about += [f"{len(self.failed)} slide(s) failed"] if self.failed else []
        return f"<Suggestion: {', '.join(about)}>"
