"""What a conversion costs on the user's own images, measured through the detector that serves."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from tqdm import tqdm

from uavdet.artifacts.parity import count_matches
from uavdet.datasets.folders import images_under
from uavdet.detections import Detections
from uavdet.detector import Detector
from uavdet.errors import ImageError, LimitError, ModelError, OptionError, UavdetError
from uavdet.geometry import Framing, Size, render
from uavdet.media.images import Pixels, read_image
from uavdet.options import Options

if TYPE_CHECKING:
    from uavdet.datasets import Dataset

MOST_IMAGES = 96  # more hardly moves the ranges
MIN_AGREEMENT = 0.95
MAX_DROP = 1.0  # points of mAP50


@dataclass(frozen=True)
class Calibration:
    """A folder's images: two in three set the int8 ranges, and the third checks them."""

    used: list[Path]
    held_out: list[Path]

    @classmethod
    def read(cls, folder: Path, dataset: "Dataset | None") -> "Calibration":
        if not folder.is_dir():
            raise OptionError(f"--calibration must be a folder of images, and {folder} is no folder")
        scored = {sample.path.resolve() for sample in dataset.samples} if dataset else set()
        paths = [path for path in images_under(folder) if path.resolve() not in scored]
        if len(paths) < 2:
            beyond = " that --dataset does not score" if scored else ""
            raise OptionError(
                f"{folder} has {len(paths)} images{beyond}. int8 needs at least 2, and uses up to {MOST_IMAGES}."
            )
        return cls.of(paths)

    @classmethod
    def of(cls, paths: Sequence[Path]) -> "Calibration":
        if len(paths) < 2:
            raise ModelError("int8 needs at least 2 images.")
        count = min(len(paths), MOST_IMAGES)
        picked = [paths[index * len(paths) // count] for index in range(count)]
        return cls([path for index, path in enumerate(picked) if index % 3 != 1], picked[1::3])

    def canvases(self, framing: Framing) -> Iterator[Pixels]:
        for path in tqdm(self.used, "Calibrating", unit="image", leave=False, disable=None):
            try:
                pixels = read_image(path)
            except (ImageError, LimitError) as error:
                raise ImageError(f"{path}: {error}") from error
            yield render(pixels, framing.place(Size(pixels.shape[1], pixels.shape[0])))


class Accuracy:
    """Compares conversions of a graph with the graph itself, at one size."""

    def __init__(self, graph: bytes, size: int | tuple[int, int], conf: float) -> None:
        self._graph, self._size, self._conf = graph, size, conf
        self._found: list[Detections] | None = None
        self._reference_map50: float | None = None

    def check(
        self,
        converted: bytes,
        dataset: "Dataset | None",
        calibration: Calibration | None,
        max_drop: float = MAX_DROP,
        min_agreement: float | None = None,
    ) -> Iterator[str]:
        """What each check finds. Raises ModelError at one that fails."""
        if dataset:
            yield self._map50(converted, dataset, max_drop)
        if min_agreement is None:
            # Agreement stands in for labels. They decide, unless the mAP is so low that no loss could show.
            min_agreement = 0 if 100 * (self._reference_map50 or 0) > max_drop else MIN_AGREEMENT
        if calibration:
            yield self._agreement(converted, calibration, min_agreement)

    def _agreement(self, converted: bytes, calibration: Calibration, least: float) -> str:
        """Needs no labels. Raises if the two share less than `least` of their detections."""
        paths = calibration.held_out
        loose = Options(conf=self._conf / 2, tile="off")
        self._found = self._found or list(self._detect(self._graph, paths, loose))
        pairs = zip(self._found, self._detect(converted, paths, loose), strict=True)
        counts = [count_matches(before, after, self._conf) for before, after in pairs]
        matched, total = map(sum, zip(*counts, strict=True))
        if total == 0:
            if least == 0:
                return f"unchecked, as the model finds nothing in the {len(paths)} held-out images"
            raise ModelError(
                f"The model finds nothing in the {len(paths)} held-out images, so int8 cannot be checked. "
                "Calibrate on images that show its objects."
            )
        result = f"agrees with FP32 on {matched / total:.1%} of {total} detections in {len(paths)} held-out images"
        if matched < least * total:
            room = len(calibration.used) + len(paths) < MOST_IMAGES
            more = f", calibrate on more images (up to {MOST_IMAGES} are used)," if room else ""
            raise ModelError(
                f"int8 {result}, under --min-agreement {least:g}. Judge it by its mAP with --dataset{more} or use fp16."
            )
        return result

    def _map50(self, converted: bytes, dataset: "Dataset", max_drop: float) -> str:
        """Raises if more than `max_drop` points are lost."""
        if self._reference_map50 is None:
            self._reference_map50 = self._score(self._graph, dataset)
        before = self._reference_map50
        after = self._score(converted, dataset)
        result = f"mAP50 goes from {before:.4f} to {after:.4f} on {len(dataset.samples)} labelled images"
        if 100 * (before - after) > max_drop:
            raise ModelError(f"{result}, past --max-drop {max_drop:g}. Use a higher --precision.")
        return result

    def _score(self, graph: bytes, dataset: "Dataset") -> float:
        from uavdet import evaluation

        paths = [sample.path for sample in dataset.samples]
        return evaluation.score(dataset, self._detect(graph, paths, evaluation.OPTIONS)).map50

    def _detect(self, graph: bytes, paths: Sequence[Path], options: Options) -> Iterator[Detections]:
        with TemporaryDirectory() as folder:
            model = Path(folder, "model.onnx")
            model.write_bytes(graph)
            detector = Detector(model, size=self._size, backend="onnxruntime")
        with detector, tqdm(paths, "Checking", unit="image", leave=False, disable=None) as progress:
            for path, found in zip(progress, detector.stream(paths, options), strict=True):
                if isinstance(found, UavdetError):
                    raise ImageError(f"{path}: {found}") from found
                yield found
