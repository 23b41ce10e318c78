"""What a source tells its clients: its status, changes of state, and results."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, Field

from uavdet.media.health import Condition
from uavdet.media.images import Pixels
from uavdet_server.feeds.replies import Reply

State = Literal["connecting", "live", "stalled", "ended"]
LoadPixels = Callable[[], Pixels]  # upright RGB, converted on first use


class SourceStatus(BaseModel):
    name: str
    kind: str
    model: str
    state: State
    reason: str | None = Field(description="Why the source is not live.")
    condition: Condition = Field(description="Of its latest pictures.")
    warning: str | None = Field(description="That its condition is not ok, or that its pictures are shrunk too far.")
    conf: float | None = Field(description="Its results hold the scores above this.")
    answered: int
    dropped: int
    damaged: int = Field(description="Pictures in which lost data was concealed.")
    undecodable: int = Field(description="Frames that came and gave no picture. They count as dropped too.")
    reconnects: int
    last_picture_s: float | None = Field(description="Seconds since the last picture.")
    recording_error: str | None
    totals: dict[str, int] | None = Field(description="Tracks of each class since the start, if it is tracked.")


@dataclass(frozen=True)
class StateChange:
    source: str
    state: State
    reason: str | None
    warning: str | None = None

    def to_dict(self) -> dict[str, Any]:
        message = {"source": self.source, "state": self.state, "reason": self.reason}
        return message | ({"warning": self.warning} if self.warning else {})


@dataclass(frozen=True)
class SourceResult:
    source: str
    reply: Reply
    model: str
    picture: LoadPixels
    received_at: datetime
    dropped: int

    def to_dict(self, also_dropped: int = 0) -> dict[str, Any]:
        received_at = self.received_at.isoformat(timespec="milliseconds")
        message = {"source": self.source, "model": self.model, "received_at": received_at}
        return message | self.reply.to_dict(self.dropped + also_dropped)


SourceEvent = SourceResult | StateChange | None  # None: the server is stopping
Subscriber = Callable[[SourceEvent], None]  # called on any thread, and must not block
