"""POST /v1/detect."""

import asyncio
from functools import partial
from http import HTTPStatus

import anyio
from python_multipart.multipart import File, create_form_parser
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from uavdet.errors import ImageError, LimitError, UavdetError
from uavdet.media.images import MAX_BYTES
from uavdet_server.api.parameters import detect_options
from uavdet_server.errors import BusyError, RefusedError, error_response, json_response
from uavdet_server.scheduling.lanes import Lane, Outcome
from uavdet_server.scheduling.memory import MIB
from uavdet_server.service import Service

UPLOAD_STALL_S = 20
_FORM_ALLOWANCE = 2**16  # a form's own bytes, around a file of the largest size
_PATIENCE_S = 0.25  # between looks at whether a waiting client has left
_CLIENT_LEFT = 499


class DetectRoute:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._lane = Lane()
        self._in_hand = 0
        service.metrics.gauge("requests_in_hand", "REST requests queued or under way.", lambda: self._in_hand)

    async def respond(self, request: Request) -> Response:
        chunks: list[bytes] = []
        try:
            outcome = await self._detect(request, chunks)
            response = json_response(outcome) if isinstance(outcome, dict) else error_response(outcome)
        except UavdetError as error:
            response = error_response(error)
        except ClientDisconnect:
            response = Response(status_code=_CLIENT_LEFT)
        finally:
            self._service.uploads.give_back(sum(map(len, chunks)))
        self._service.metrics.responses.labels(int(response.status_code)).inc()
        return response

    async def _detect(self, request: Request, chunks: list[bytes]) -> Outcome:
        options = detect_options(request.scope["query_string"], self._service.still_options)
        self._service.detector.resolve(options)
        content_type = request.headers.get("content-type", "")
        is_form = content_type.lower().startswith("multipart/")
        await self._receive(request, chunks, MAX_BYTES + _FORM_ALLOWANCE * is_form)
        if self._in_hand >= self._service.settings.max_queue:
            raise BusyError(f"the queue is full, with {self._in_hand} requests")
        chunks[:] = [b"".join(chunks)]
        body = chunks[0]
        load = partial(form_file, body, content_type) if is_form else lambda: body
        outcome = self._service.scheduler.submit(self._lane, load, options)
        self._in_hand += 1
        try:
            while not (await asyncio.wait([outcome], timeout=_PATIENCE_S))[0]:
                if await request.is_disconnected():
                    raise ClientDisconnect
            return outcome.result()
        finally:
            self._in_hand -= 1
            outcome.cancel()

    async def _receive(self, request: Request, chunks: list[bytes], limit: int) -> None:
        """Fill `chunks`, each of which is taken from the budget for uploads."""
        _check_length(int(request.headers.get("content-length", 0)), limit)
        length = 0
        with anyio.move_on_after(UPLOAD_STALL_S) as patience:
            async for chunk in request.stream():
                length += len(chunk)
                _check_length(length, limit)
                if not self._service.uploads.take(len(chunk)):
                    raise BusyError("the server holds too many uploads")
                chunks.append(chunk)
                patience.deadline = anyio.current_time() + UPLOAD_STALL_S
        if patience.cancelled_caught:
            raise RefusedError(HTTPStatus.REQUEST_TIMEOUT, f"the upload stalled for {UPLOAD_STALL_S} s")


def _check_length(length: int, limit: int) -> None:
    if length > limit:
        raise LimitError(f"the upload is past the limit of {MAX_BYTES // MIB} MiB")


def form_file(body: bytes, content_type: str) -> bytes:
    """The field `file` of a multipart body. Starlette's reader would spool it to disk."""
    files: list[bytes] = []

    def keep(file: File) -> None:
        if file.field_name == b"file":
            file.file_object.seek(0)
            files.append(file.file_object.read())

    try:
        headers = {"Content-Type": content_type.encode("latin-1")}
        parser = create_form_parser(headers, None, keep, {"MAX_MEMORY_FILE_SIZE": len(body)})
        parser.write(body)
        parser.finalize()
    except ValueError as error:
        raise ImageError(f"the form cannot be read: {error}") from error
    if len(files) != 1:
        raise ImageError(f"the form must hold one whole file in the field 'file', not {len(files)}")
    return files[0]
