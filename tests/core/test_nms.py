import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.scenes import random_rows
from uavdet.errors import InferenceError
from uavdet.geometry import iou
from uavdet.pipeline import nms
from uavdet.pipeline.nms import Selection, select


def select_rows(rows, conf=0.25, threshold=0.6):
    """Each row is a box, a class and a score."""
    scores = np.zeros((len(rows), 3), np.float32)
    for index, (_, class_id, score) in enumerate(rows):
        scores[index, class_id] = score
    return select(np.float32([box for box, _, _ in rows]), scores, Selection(conf, threshold))


@given(st.integers(0, 999), st.integers(1, 200), st.floats(0, 1), st.sampled_from([0, 0.3, 0.6, 1]))
def test_select_equals_a_plain_greedy_loop(seed, count, conf, threshold):
    boxes, scores = random_rows(seed, count, extent=30)
    best, class_ids, overlap = scores.max(1), scores.argmax(1), iou(boxes, boxes)
    kept, winners, final = [], [], best.copy()
    for row in sorted(range(count), key=lambda row: -best[row]):
        rivals = [other for other in kept if class_ids[other] == class_ids[row]]
        if (overlap[row, rivals] > threshold).any():
            continue
        kept.append(row)
        if (overlap[row, winners] > max(threshold, 0.8)).any():
            final[row] = min(best[row], 0.14 + 0.01 * best[row])
        else:
            winners.append(row)
    kept = sorted((row for row in kept if final[row] > np.float32(conf)), key=lambda row: -final[row])
    found = select(boxes, scores, Selection(conf, threshold))
    assert np.array_equal(found.boxes, boxes[kept])
    assert np.array_equal(found.class_ids, class_ids[kept])
    assert np.allclose(found.scores, final[kept])


def test_a_vehicle_with_two_labels_is_one_object():
    car_and_van = [((10, 10, 50, 30), 0, 0.9), ((11, 10, 50, 31), 1, 0.89)]
    assert select_rows(car_and_van).class_ids.tolist() == select_rows(car_and_van, conf=0.15).class_ids.tolist() == [0]
    assert select_rows(car_and_van, conf=0.001).scores.tolist() == pytest.approx([0.9, 0.1489])
    assert select_rows(car_and_van, threshold=1).scores.tolist() == pytest.approx([0.9, 0.89])


def test_a_rider_and_a_motorbike_are_two():
    assert len(select_rows([((10, 14, 24, 40), 0, 0.6), ((11, 8, 24, 35), 1, 0.5)]).scores) == 2


def test_the_candidate_cap_is_reported(monkeypatch):
    monkeypatch.setattr(nms, "MAX_CANDIDATES", 10)
    assert select(*random_rows(0, 11), Selection(0, 1)).truncated
    assert not select(*random_rows(0, 10), Selection(0, 1)).truncated


@pytest.mark.parametrize("output", [0, 1])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_broken_output_is_an_error_and_not_an_empty_scene(output, value):
    rows = random_rows(0, 10)
    rows[output][3, 1] = value
    with pytest.raises(InferenceError, match="NaN or infinite"):
        select(*rows, Selection(1, 0.5))
