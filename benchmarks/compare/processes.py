"""Starts each contender in its own process and environment."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.compare import clients
from uavdet.geometry import Size

HERE = Path(__file__).parent
ROOT = HERE.parents[1]


class Contender(NamedTuple):
    name: str
    kind: str  # for worker.py
    model: str
    conf: float
    tile: Size  # for SAHI


def peers_python() -> Path:
    """The peers' own environment, made on first use."""
    folder = ROOT / ".venv-peers"
    python, stamp, wanted = folder / "bin/python", folder / "peers.txt", (HERE / "peers.txt").read_text()
    if not stamp.exists() or stamp.read_text() != wanted:
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "-r", HERE / "peers.txt"], check=True)
        subprocess.run([python, "-m", "pip", "uninstall", "-y", "openvino-telemetry"], check=True)
        stamp.write_text(wanted)
    return python


@dataclass(frozen=True)
class Arena:
    device: str  # cpu or gpu
    folder: Path
    peers_python: Path

    @property
    def environment(self) -> dict[str, str]:
        offline = {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "0", "ORT_DISABLE_TELEMETRY": "1", "NNCF_CI": "1"}
        paths = {
            "YOLO_CONFIG_DIR": str(self.folder),
            "PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "engines"), os.getenv("PYTHONPATH", "")]),
        }
        return {**os.environ, **offline, **paths} | ({"CUDA_VISIBLE_DEVICES": ""} if self.device == "cpu" else {})

    def start(self, peer: bool, module: str, *arguments: object, **options: Any) -> "subprocess.Popen[str]":
        command = [str(self.peers_python if peer else sys.executable), "-m", module, *map(str, arguments)]
        with (self.folder / "log.txt").open("a") as log:
            options = {"stdout": log, "stderr": log, "cwd": self.folder, "text": True} | options
            return subprocess.Popen(command, env=self.environment, start_new_session=True, **options)

    def run(self, peer: bool, module: str, *arguments: object) -> float:
        """Seconds from start to exit."""
        began = time.perf_counter()
        if self.start(peer, module, *arguments).wait():
            raise self.failure(module)
        return time.perf_counter() - began

    def failure(self, name: str) -> RuntimeError:
        return RuntimeError(f"{name} failed:\n{(self.folder / 'log.txt').read_text()[-3000:]}")

    @contextmanager
    def worker(self, contender: Contender) -> Iterator["Worker"]:
        arguments = (contender.kind, contender.model, self.device, *contender.tile)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with _ended(
            self.start(contender.kind != "uavdet", "benchmarks.compare.worker", *arguments, **pipes)
        ) as process:
            yield Worker(self, process, contender.conf)

    @contextmanager
    def server(self, contender: Contender, probe: Path) -> Iterator["Server"]:
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        if contender.kind == "uavdet":
            process = self.start(False, "uavdet_server", "--model", contender.model, "--port", port)
            server = Server(port, "/v1/detect", multipart=False)
        else:
            arguments = (contender.model, self.device, contender.conf, port)
            process = self.start(True, "benchmarks.compare.litserve_app", *arguments)
            server = Server(port, "/predict", multipart=True)
        with _ended(process):
            while process.poll() is None:
                with suppress(ConnectionError):
                    server.post([probe])
                    break
                time.sleep(0.1)
            else:
                raise self.failure(contender.name)
            yield server


@dataclass(frozen=True)
class Worker:
    arena: Arena
    process: "subprocess.Popen[str]"
    conf: float

    def detect(self, paths: Sequence[Path], conf: float | None = None) -> list[dict[str, Any]]:
        request = {"paths": list(map(str, paths)), "conf": conf or self.conf}
        print(json.dumps(request), file=self.process.stdin, flush=True)
        reply = self.process.stdout.readline()
        if not reply:
            raise self.arena.failure("a worker")
        return json.loads(reply)

    def times(self, paths: Sequence[Path]) -> list[float]:
        return [result["ms"] for result in self.detect(paths)]


@dataclass(frozen=True)
class Server:
    port: int
    route: str
    multipart: bool

    def post(self, paths: Sequence[Path], clients_at_once: int = 1) -> list[float]:
        return clients.post(self.port, self.route, paths, multipart=self.multipart, clients=clients_at_once)


@contextmanager
def _ended(process: "subprocess.Popen[str]") -> Iterator["subprocess.Popen[str]"]:
    with process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # LitServe has children
