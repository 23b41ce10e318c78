"""The status and body of each error response."""

from http import HTTPStatus
from typing import Any

import orjson
from starlette.responses import Response

from uavdet.errors import ImageError, LimitError, OptionError, UavdetError


class BusyError(UavdetError):
    """The server cannot do this now, through no fault of the request."""


class RefusedError(UavdetError):
    """A request is turned away with a status of its own."""

    def __init__(self, status: int, detail: str) -> None:
        super().__init__(detail)
        self.status = status


_STATUS = {
    ImageError: HTTPStatus.BAD_REQUEST,
    LimitError: HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
    OptionError: HTTPStatus.UNPROCESSABLE_ENTITY,
}
_HEADERS: dict[int, dict[str, str]] = {
    HTTPStatus.UNAUTHORIZED: {"WWW-Authenticate": "Bearer"},
    HTTPStatus.REQUEST_TIMEOUT: {"Connection": "close"},
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE: {"Connection": "close"},  # or the rest of the upload would be read
    HTTPStatus.SERVICE_UNAVAILABLE: {"Retry-After": "1"},
}


def json_response(content: Any, status: int = HTTPStatus.OK) -> Response:
    return Response(orjson.dumps(content), status, _HEADERS.get(status), "application/json")


def status_of(error: BaseException) -> int:
    if isinstance(error, RefusedError):
        return int(error.status)
    statuses = (status for kind, status in _STATUS.items() if isinstance(error, kind))
    return int(next(statuses, HTTPStatus.SERVICE_UNAVAILABLE))


def error_response(error: BaseException) -> Response:
    return json_response({"detail": str(error)}, status_of(error))
