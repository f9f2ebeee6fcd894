"""The events of a delegation, as a caller that follows it gets them."""

from typing import Any, ClassVar, NamedTuple

from pydantic import BaseModel

from intentmesh_core.model.answer import Answer


class AttemptStarted(BaseModel):
    name: ClassVar[str] = "attempt"

    request_id: str | None
    intent: str | None
    peer: str


class Progress(BaseModel):
    name: ClassVar[str] = "progress"

    message: str | None = None
    fraction: float | None = None  # from 0 to 1


class Delta(NamedTuple):
    text: str  # the next piece of the output


class Event(NamedTuple):
    id: int  # rises, but not by one
    data: AttemptStarted | Progress | Delta | Answer  # an `Answer` is always the last

    @property
    def name(self) -> str:
        if isinstance(self.data, Delta):
            return "delta"
        return "answer" if isinstance(self.data, Answer) else self.data.name

    @property
    def json(self) -> Any:
        """The event's data, in the form that `write_json` takes."""
        if isinstance(self.data, Delta):
            return {"text": self.data.text}
        if isinstance(self.data, Progress):
            return self.data.model_dump(exclude_none=True)
        return self.data
