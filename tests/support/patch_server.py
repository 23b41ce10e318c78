"""The real server on a thread, around a network whose answers are known and which a test can hold up or break."""

import threading
from contextlib import contextmanager

from benchmarks.loopback import PATIENCE_S, Client, wait_for
from support.scenes import PatchNetwork, encode, scene
from uavdet_server.api.serving import Server, bind
from uavdet_server.models import Models
from uavdet_server.service import Service
from uavdet_server.settings import Settings


def numbered(number):
    """A picture whose one box tells which it is."""
    return scene(320, 192, [(10 + 6 * number, 60, 50 + 6 * number, 100)])


def number_of(result):
    (found,) = result["detections"]
    return round((found["box"][0] - 10) / 6)


def jpeg(number=0):
    return encode(numbered(number), quality=95)


class GatedNetwork(PatchNetwork):
    def __init__(self):
        super().__init__()
        self.gate, self.entered, self.failure = threading.Event(), threading.Event(), None
        self.gate.set()

    def hold(self):
        self.gate.clear()
        self.entered.clear()

    def run(self, tensor):
        self.entered.set()
        self.gate.wait(PATIENCE_S)
        if self.failure:
            raise self.failure()
        return super().run(tensor)


@contextmanager
def running(detector, network, others=None, **settings):
    settings = Settings(**settings)
    service = Service(Models({detector.manifest.name: detector, **(others or {})}, settings), settings)
    server = Server(service)
    with bind("127.0.0.1", 0) as listener:
        client = Client(listener.getsockname()[1])
        client.service, client.network, client.server, client.detector = service, network, server, detector
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            with client.http:
                wait_for(lambda: server.started)
                yield client
        finally:
            network.gate.set()
            server.should_exit = True
            thread.join()
            service.close()
