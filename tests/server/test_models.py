import json

import numpy as np
import pytest

from benchmarks.loopback import encode_video, receive, wait_for
from support.patch_server import GatedNetwork, jpeg, number_of, numbered
from support.scenes import detector_on
from uavdet.errors import InferenceError, OptionError
from uavdet.pipeline.cpu import CpuPipeline
from uavdet_server.models import open_models
from uavdet_server.settings import read_settings


@pytest.fixture
def thermal(monkeypatch):
    network = GatedNetwork()
    detector = detector_on(CpuPipeline(network), monkeypatch, size=320)
    detector.manifest = detector.manifest.model_copy(update={"classes": ("warm", "cool", "cold"), "conf": 0.4})
    detector.network = network
    return detector


def labels(result):
    return [found["label"] for found in result["detections"]]


def test_requests_and_streams_choose_their_model(serve, thermal):
    server = serve(others={"ir": thermal})
    assert labels(server.detect(jpeg()).json()) == ["red"]
    assert labels(server.detect(jpeg(), model="ir", classes="warm").json()) == ["warm"]
    with server.socket("/v1/stream?model=ir") as stream:
        stream.send(jpeg())
        assert labels(receive(stream)) == ["warm"]
    refused = server.detect(jpeg(), model="uv")
    assert (refused.status_code, "patches, ir" in refused.json()["detail"]) == (422, True)
    models = server.http.get("/v1/models").json()["models"]
    assert [(model["name"], model["conf"]) for model in models] == [("patches", 0.25), ("ir", 0.4)]
    assert server.http.get("/v1/model?model=ir").json()["classes"][0] == "warm"


def test_each_source_has_its_own_model_threshold_classes_and_rotation(serve, thermal, tmp_path):
    (tmp_path / "level.mp4").write_bytes(encode_video([numbered(7)], "mp4"))
    (tmp_path / "turned.mp4").write_bytes(encode_video([np.ascontiguousarray(np.rot90(numbered(7)))], "mp4"))
    files = {"nose": "level", "belly.ir": "turned", "strict": "level", "blue": "level"}
    options = ["belly.ir.model=ir", "belly.ir.rotate=90", "strict.conf=0.99", "blue.classes=blue,green"]
    sources = [f"{name}={tmp_path}/{file}.mp4" for name, file in files.items()]
    server = serve(others={"ir": thermal}, source=sources, source_option=options, record=tmp_path)
    results = {name: json.loads(wait_for((tmp_path / f"{name}.jsonl").read_text)) for name in files}
    assert [labels(result) for result in results.values()] == [["red"], ["warm"], [], []]
    assert (number_of(results["belly.ir"]), results["belly.ir"]["width"], results["belly.ir"]["model"]) == (
        7,
        320,
        "ir",
    )
    assert [server.source(name)["conf"] for name in files] == [0.25, 0.4, 0.99, 0.25]


def test_one_models_success_does_not_hide_the_failure_of_another(serve, thermal):
    server = serve(others={"ir": thermal})
    thermal.network.failure = lambda: InferenceError("the output is not finite")
    assert server.detect(jpeg(), model="ir").status_code == 503
    assert server.detect(jpeg()).status_code == 200
    assert server.http.get("/healthz").status_code == 503
    thermal.network.failure = None
    wait_for(lambda: server.http.get("/healthz").status_code == 200)


@pytest.mark.parametrize(
    ("option", "words"),
    [("rotate=90", "NAME.KEY"), ("b.conf=1", "no such"), ("a.rotate=45", "clockwise"), ("a.size=1", "unknown")],
)
def test_a_bad_source_option_is_refused(option, words):
    with pytest.raises(OptionError, match=words):
        read_settings(["--source", "a=/dev/video0", "--source-option", option])


def test_models_are_named_by_their_manifests_unless_a_name_is_given(thermal):
    with open_models(read_settings(["--model", "a.onnx", "--model", "ir=b.onnx"])) as models:
        assert [model.name for model in models] == ["patches", "ir"]
    with pytest.raises(OptionError, match="NAME=MODEL"), open_models(read_settings(["--model=a", "--model=b"])):
        pass


def test_the_variable_takes_several_models_or_one_path_with_spaces(monkeypatch, tmp_path):
    (tmp_path / "my model.onnx").touch()
    for text, count in ((f"{tmp_path}/my model.onnx", 1), ("fa-n ir=fa-n-thermal", 2)):
        monkeypatch.setenv("UAVDET_MODEL", text)
        assert len(read_settings([]).model) == count
