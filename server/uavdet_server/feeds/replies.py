"""The answer to one frame of a stream or source."""

import time
from asyncio import Future
from dataclasses import dataclass
from typing import Any

from prometheus_client import Counter

from uavdet_server.errors import status_of
from uavdet_server.scheduling.lanes import Outcome


@dataclass(frozen=True)
class Reply:
    frame: int
    outcome: Future[Outcome]
    arrived: float  # on the monotonic clock
    time_s: float | None = None  # for video


class Tally:
    """Counts a stream's answers. Every other frame up to the last was dropped, at whichever stage that happened."""

    def __init__(self, answered: Counter, dropped: Counter) -> None:
        self._answered_metric = answered
        self._dropped_metric = dropped
        self.answered = 0
        self.dropped = 0

    def message(self, reply: Reply) -> dict[str, Any]:
        """The JSON object for a reply whose outcome has come. Call once for each, in order."""
        self.answered += 1
        self._answered_metric.inc()
        self.settle(reply.frame + 1)
        message: dict[str, Any] = {"frame": reply.frame, "dropped": self.dropped, "age_ms": age_ms(reply.arrived)}
        if reply.time_s is not None:
            message["time_s"] = round(reply.time_s, 4)
        outcome = reply.outcome.result()
        return message | (
            outcome if isinstance(outcome, dict) else {"detail": str(outcome), "status": status_of(outcome)}
        )

    def settle(self, frames: int) -> None:
        """Count as dropped whatever is unanswered of the first `frames`."""
        newly = frames - self.answered - self.dropped
        if newly > 0:
            self.dropped += newly
            self._dropped_metric.inc(newly)


def age_ms(arrived: float) -> float:
    return round((time.monotonic() - arrived) * 1000, 2)
