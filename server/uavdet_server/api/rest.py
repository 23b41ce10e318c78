"""POST /v1/detect."""

import asyncio
from collections.abc import Callable
from functools import partial
from http import HTTPStatus

import anyio
from python_multipart.multipart import File, create_form_parser
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from uavdet.detections import Detections
from uavdet.errors import ImageError, LimitError, UavdetError
from uavdet.media.images import MAX_BYTES, read_image
from uavdet.options import Options
from uavdet_server.api.parameters import FULL_SIDE, read_detect_query
from uavdet_server.errors import BusyError, RefusedError, error_response, json_response
from uavdet_server.pictures import to_base64
from uavdet_server.scheduling.lanes import Lane
from uavdet_server.scheduling.memory import MIB
from uavdet_server.service import Service

UPLOAD_STALL_S = 20
_FORM_ALLOWANCE = 2**16  # a form's own bytes, around a file of the largest size
_DISCONNECT_POLL_S = 0.25
_CLIENT_LEFT = 499


class DetectRoute:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._lanes = {model.name: Lane(model.detector) for model in service.models}
        self._in_flight = 0
        service.metrics.gauge("requests_in_hand", "REST requests queued or under way.", lambda: self._in_flight)

    async def detect(self, request: Request) -> Response:
        chunks: list[bytes] = []
        try:
            query, model, options = read_detect_query(request.scope["query_string"], self._service.models)
            load = await self._read_image(request, chunks)
            response = await self._answer(request, self._lanes[model.name], load, options, picture=query.picture)
        except UavdetError as error:
            response = error_response(error)
        except ClientDisconnect:
            response = Response(status_code=_CLIENT_LEFT)
        finally:
            self._service.uploads.give_back(sum(map(len, chunks)))
        self._service.metrics.responses.labels(int(response.status_code)).inc()
        return response

    async def _read_image(self, request: Request, chunks: list[bytes]) -> Callable[[], bytes]:
        content_type = request.headers.get("content-type", "")
        is_form = content_type.lower().startswith("multipart/")
        await self._receive(request, chunks, MAX_BYTES + _FORM_ALLOWANCE * is_form)
        if self._in_flight >= self._service.settings.max_queue:
            raise BusyError(f"the queue is full, with {self._in_flight} requests")
        chunks[:] = [b"".join(chunks)]
        body = chunks[0]
        return partial(form_file, body, content_type) if is_form else lambda: body

    async def _answer(
        self, request: Request, lane: Lane, load: Callable[[], bytes], options: Options, *, picture: bool
    ) -> Response:
        extra: dict[str, str] = {}

        def add_picture(found: Detections) -> Detections:
            extra["picture"] = to_base64(read_image(load()), FULL_SIDE, quality=88)
            return found

        submitted = self._service.scheduler.submit(lane, load, options, add_picture if picture else None)
        future = asyncio.wrap_future(submitted)
        self._in_flight += 1
        try:
            while not (await asyncio.wait([future], timeout=_DISCONNECT_POLL_S))[0]:
                if await request.is_disconnected():
                    raise ClientDisconnect
        finally:
            self._in_flight -= 1
            future.cancel()
        error = future.exception()
        return error_response(error) if error else json_response(future.result().to_dict() | extra)

    async def _receive(self, request: Request, chunks: list[bytes], limit: int) -> None:
        """Fill `chunks`, each of which is taken from the budget for uploads."""
        _check_length(int(request.headers.get("content-length", 0)), limit)
        length = 0
        with anyio.move_on_after(UPLOAD_STALL_S) as stall:
            async for chunk in request.stream():
                length += len(chunk)
                _check_length(length, limit)
                if not self._service.uploads.take(len(chunk)):
                    raise BusyError("the server holds too many uploads")
                chunks.append(chunk)
                stall.deadline = anyio.current_time() + UPLOAD_STALL_S
        if stall.cancelled_caught:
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
