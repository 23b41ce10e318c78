"""COCO-style scores of detections against a data set, under the VisDrone toolkit's rules."""

from uavdet.evaluation.merging import Merge
from uavdet.evaluation.protocol import OPTIONS, describe, match_classes
from uavdet.evaluation.scores import ClassScores, Scores, Tally
from uavdet.evaluation.scoring import score, tally

__all__ = ["OPTIONS", "ClassScores", "Merge", "Scores", "Tally", "describe", "match_classes", "score", "tally"]
