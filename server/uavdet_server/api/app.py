"""The routes."""

from http import HTTPStatus
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, FastAPI, Query, Security
from fastapi.exceptions import RequestValidationError, WebSocketRequestValidationError
from fastapi.security import HTTPBearer
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import HTTPConnection, Request
from starlette.responses import FileResponse, PlainTextResponse, Response
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocket

from uavdet.errors import OptionError, UavdetError
from uavdet_server.api.access import Guard
from uavdet_server.api.parameters import StreamQuery, SubscriptionQuery, ViewQuery, describe_detect_query, requested
from uavdet_server.api.rest import DetectRoute
from uavdet_server.api.schemas import IMAGE_BODY, Health, Model, ModelList, ModelSummary, Result, Sources, errors
from uavdet_server.api.stream import StreamSession
from uavdet_server.api.subscription import subscribe
from uavdet_server.api.view import SourceView
from uavdet_server.errors import BusyError, error_response
from uavdet_server.service import Service

VIEWER = Path(__file__).parents[1] / "viewer"

_PAGE_POLICY = "default-src 'self'; img-src 'self' data:; media-src blob:; frame-ancestors 'none'"


def create_app(service: Service) -> ASGIApp:
    api = FastAPI(
        title="uavdet",
        version=version("uavdet"),
        description="Object detection for drones. docs/api.md describes the WebSockets.",
        docs_url=None,  # these two pages load scripts from the internet
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
    )
    for kind in (UavdetError, RequestValidationError, WebSocketRequestValidationError):
        api.add_exception_handler(kind, _refuse)
    rest = DetectRoute(service)
    api.include_router(_guarded_routes(service, rest))
    _add_probes(api, service)
    _add_socket_routes(api, service)
    api.get("/", include_in_schema=False)(_viewer)
    api.mount("/viewer", StaticFiles(directory=VIEWER))

    async def route(scope: Scope, receive: Receive, send: Send) -> None:
        """Detection goes around FastAPI, whose layers and query parsing take 0.15 ms: a tenth of a 1.5 ms request."""
        if scope.get("method") == "POST" and scope["path"] == "/v1/detect":
            response = await rest.detect(Request(scope, receive))
            await response(scope, receive, send)
        else:
            await api(scope, receive, send)

    app: ASGIApp = Guard(route, service.settings, lambda: _page(HTTPStatus.UNAUTHORIZED))
    if origins := service.settings.allow_origin:
        app = CORSMiddleware(
            app, origins, ["GET", "POST"], ["Authorization", "X-API-Key"], expose_headers=["Retry-After"]
        )
    return app


def _guarded_routes(service: Service, rest: DetectRoute) -> APIRouter:
    key = Security(HTTPBearer(scheme_name="key", auto_error=False))  # describes the key, which the guard checks
    router = APIRouter(responses=errors(401, 403, 503), dependencies=[key] if service.settings.api_key else [])
    router.post(
        "/v1/detect",
        summary="Detect objects in one image",
        response_model=Result,
        responses=errors(400, 408, 413, 422),
        openapi_extra={"parameters": describe_detect_query(), "requestBody": IMAGE_BODY},
    )(rest.detect)

    @router.get("/v1/model", summary="A model's manifest, and the backend in use", responses=errors(422))
    async def model(model: str | None = None) -> Model:
        served = service.models.get(model)
        shape = {"size": list(served.detector.framing.limit), "batch": served.detector.batch}
        return Model.model_validate(dict(served.detector.manifest) | dict(ModelSummary.of(served)) | shape)

    @router.get("/v1/models", summary="The server's models, the default first")
    async def models() -> ModelList:
        return ModelList(models=[ModelSummary.of(served) for served in service.models])

    @router.get("/v1/sources", summary="The state of the server's own sources")
    async def sources() -> Sources:
        return Sources(sources=[source.status() for source in service.sources.values()])

    views = {source: SourceView(source) for source in service.sources.values()}

    @router.get(
        "/v1/sources/{name}/view",
        summary="A source's newest result with its picture",
        response_class=Response,
        responses=errors(404, 422) | {200: {"content": {"multipart/form-data": {}}}},
    )
    async def view(name: str, query: Annotated[ViewQuery, Query()]) -> Response:
        return await views[service.source(name)].respond(query)

    @router.get("/metrics", summary="Prometheus metrics", response_class=PlainTextResponse)
    async def metrics() -> Response:
        return Response(service.metrics.render(), media_type="text/plain; version=0.0.4")

    return router


def _add_probes(api: FastAPI, service: Service) -> None:
    @api.get("/healthz", summary="Whether detection works", responses=errors(503))
    async def healthz() -> Health:
        if fault := service.scheduler.fault:
            raise BusyError(fault)
        return Health()

    @api.get("/readyz", summary="Whether detection works, and the server is not stopping", responses=errors(503))
    async def readyz() -> Health:
        if service.draining.is_set():
            raise BusyError("the server is stopping")
        return await healthz()


def _add_socket_routes(api: FastAPI, service: Service) -> None:
    @api.websocket("/v1/stream")
    async def stream(socket: WebSocket, query: Annotated[StreamQuery, Query()]) -> None:
        model, options = requested(socket.query_params, query, service.models)
        await socket.accept()
        await StreamSession(socket, service, model.detector, options, query).run()

    @api.websocket("/v1/sources/{name}")
    async def source(socket: WebSocket, name: str, query: Annotated[SubscriptionQuery, Query()]) -> None:
        source = service.source(name)
        await socket.accept()
        await subscribe(socket, source, pictures=query.pictures)


async def _refuse(_: HTTPConnection, error: Exception) -> Response:
    if isinstance(error, RequestValidationError | WebSocketRequestValidationError):
        fault = error.errors()[0]
        error = OptionError(fault.get("ctx", {}).get("error") or f"{str(fault['loc'][-1])[:40]}: {fault['msg']}")
    return error_response(error)


async def _viewer() -> Response:
    return _page(HTTPStatus.OK)


def _page(status: int) -> Response:
    """The viewer's page holds no data, and asks for the key itself."""
    challenge = {"WWW-Authenticate": "Bearer"} if status == HTTPStatus.UNAUTHORIZED else {}
    return FileResponse(VIEWER / "index.html", status, {"Content-Security-Policy": _PAGE_POLICY, **challenge})
