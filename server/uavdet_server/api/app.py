"""The routes."""

from functools import cache
from http import HTTPStatus
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocket

from uavdet.errors import OptionError, UavdetError
from uavdet_server.api.access import Guard
from uavdet_server.api.parameters import stream_parameters, wants_pictures
from uavdet_server.api.rest import DetectRoute
from uavdet_server.api.stream import StreamSession
from uavdet_server.api.subscription import subscribe
from uavdet_server.errors import BusyError, RefusedError, error_response, json_response
from uavdet_server.service import Service

VIEWER = Path(__file__).parents[1] / "viewer"

_PAGE_POLICY = "default-src 'self'; img-src 'self' data:; media-src blob:; frame-ancestors 'none'"


def create_app(service: Service) -> ASGIApp:
    api = FastAPI(docs_url=None, redoc_url=None)  # those two pages load scripts from the internet
    detect = DetectRoute(service)
    api.post("/v1/detect", summary="Detect objects in one image", operation_id="detect")(detect.respond)
    _add_status_routes(api, service)
    _add_socket_routes(api, service)
    api.get("/", include_in_schema=False)(_viewer)
    api.mount("/viewer", StaticFiles(directory=VIEWER))
    api.openapi = cache(lambda: _describe(api, service))  # type: ignore[method-assign]

    async def route(scope: Scope, receive: Receive, send: Send) -> None:
        """Detection goes around the framework, whose layers would be a tenth of a request's time on a GPU."""
        if scope.get("method") == "POST" and scope["path"] == "/v1/detect":
            response = await detect.respond(Request(scope, receive))
            await response(scope, receive, send)
        else:
            await api(scope, receive, send)

    app: ASGIApp = Guard(route, service.settings, lambda: _page(HTTPStatus.UNAUTHORIZED))
    if origins := service.settings.allow_origin:
        app = CORSMiddleware(
            app, origins, ["GET", "POST"], ["Authorization", "X-API-Key"], expose_headers=["Retry-After"]
        )
    return app


def _add_status_routes(api: FastAPI, service: Service) -> None:
    @api.get("/v1/model", summary="The model's manifest, and the backend in use", operation_id="model")
    async def model() -> Response:
        detector = service.detector
        running = {"backend": detector.backend, "precision": detector.precision, "device": detector.device}
        shape = {"size": list(detector.framing.limit), "batch": detector.batch}
        return json_response(detector.manifest.model_dump(mode="json") | running | shape)

    @api.get("/v1/sources", summary="The state of the server's own sources", operation_id="sources")
    async def sources() -> Response:
        return json_response({"sources": [source.status() for source in service.sources.values()]})

    @api.get("/healthz", summary="Whether detection works", operation_id="healthz")
    async def healthz() -> Response:
        return _probe(service.scheduler.fault)

    @api.get("/readyz", summary="Whether detection works, and the server is not stopping", operation_id="readyz")
    async def readyz() -> Response:
        return _probe("the server is stopping" if service.draining.is_set() else service.scheduler.fault)

    @api.get("/metrics", summary="Prometheus metrics", operation_id="metrics")
    async def metrics() -> Response:
        return Response(service.metrics.render(), media_type="text/plain; version=0.0.4")


def _add_socket_routes(api: FastAPI, service: Service) -> None:
    @api.websocket("/v1/stream")
    async def stream(socket: WebSocket) -> None:
        try:
            parameters = stream_parameters(socket.scope["query_string"], service.live_options)
            service.detector.resolve(parameters.options)
        except OptionError as error:
            await socket.send_denial_response(error_response(error))
            return
        await socket.accept()
        await StreamSession(socket, service, parameters).run()

    @api.websocket("/v1/sources/{name}")
    async def source(socket: WebSocket, name: str) -> None:
        try:
            pictures = wants_pictures(socket.scope["query_string"])
            if name not in service.sources:
                raise RefusedError(HTTPStatus.NOT_FOUND, "there is no such source: see /v1/sources")
        except UavdetError as error:
            await socket.send_denial_response(error_response(error))
            return
        await socket.accept()
        await subscribe(socket, service.sources[name], pictures=pictures)


def _probe(fault: str | None) -> Response:
    return error_response(BusyError(fault)) if fault else json_response({"status": "ok"})


async def _viewer() -> Response:
    return _page(HTTPStatus.OK)


def _page(status: int) -> Response:
    """The viewer's page holds no data, and asks for the key itself."""
    challenge = {"WWW-Authenticate": "Bearer"} if status == HTTPStatus.UNAUTHORIZED else {}
    return FileResponse(VIEWER / "index.html", status, {"Content-Security-Policy": _PAGE_POLICY, **challenge})


def _describe(api: FastAPI, service: Service) -> dict[str, Any]:
    from uavdet_server.api.schemas import complete

    summary = "Object detection for drones. docs/api.md describes the WebSockets /v1/stream and /v1/sources/{name}."
    document = get_openapi(title="uavdet", version=version("uavdet"), description=summary, routes=api.routes)
    return complete(document, service.still_options, keyed=service.settings.api_key is not None)
