"""The `uavdet-server` command."""

import gc
import logging
import os
import signal
import sys
from collections.abc import Sequence

from uavdet.cli import run_command
from uavdet.errors import ImageError, OptionError
from uavdet.media.video import read_info
from uavdet_server.settings import Settings, read_settings

log = logging.getLogger("uavdet_server")


def main(argv: Sequence[str] | None = None) -> int:
    return run_command(lambda: _serve(sys.argv[1:] if argv is None else argv))


def _serve(argv: Sequence[str]) -> int:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # until uvicorn takes over
    settings = read_settings(argv)
    _check_files(settings)
    _start_logging()

    from uavdet_server.api.serving import Server, bind
    from uavdet_server.models import open_models
    from uavdet_server.service import Service

    # The port comes first: building an engine can take minutes, and must not end in "port in use".
    with bind(settings.host, settings.port) as listener, open_models(settings) as models:
        service = Service(models, settings)
        server = Server(service)
        gc.freeze()  # a full collection over all that is imported would pause every stream
        sys.setswitchinterval(0.001)  # the thread that feeds the network must not wait 5 ms for its turn
        try:
            server.run([listener])
        finally:
            ended = service.close()
        if service.needs_restart:
            log.error("Exiting, as detection does not recover: %s", service.scheduler.fault)
        if service.needs_restart or not ended:  # tearing down a failed library, or one under a stuck thread, may crash
            os._exit(1 if service.scheduler.fault else 0)
    return 0


def _check_files(settings: Settings) -> None:
    for spec in settings.source:
        if spec.kind == "file":
            try:
                read_info(spec.location)
            except ImageError as error:
                raise OptionError(f"Source {spec.name}: {spec.location}: {error}") from error


def _start_logging() -> None:
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    for name in ("uavdet", "uavdet_engines", "uavdet_server"):
        logging.getLogger(name).setLevel(logging.INFO)
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)  # the client is told of a damaged form
