"""What is known of common classes: which are confused with each other, and how large they are."""

from uavdet.names import class_key

RARE_COLOUR = "rare colour"
PERSON = "person"

# For each class, its family and the usual range of its box's longer side in metres.
_KNOWN = {
    **dict.fromkeys(("person", "pedestrian", "people", "human", "swimmer"), (PERSON, 0.4, 2.2)),
    **dict.fromkeys(("bicycle", "motor", "motorcycle", "motorbike"), ("cycle", 0.8, 2.6)),
    **dict.fromkeys(("tricycle", "awning tricycle"), ("vehicle", 1.5, 4.0)),
    "car": ("vehicle", 2.0, 6.0),
    "van": ("vehicle", 2.0, 7.5),
    **dict.fromkeys(("truck", "bus"), ("vehicle", 2.5, 19.0)),
    **dict.fromkeys(("vehicle", "othervehicle"), ("vehicle", 2.0, 19.0)),
    RARE_COLOUR: (RARE_COLOUR, 0.2, 3.0),
}
_SIZE_TOLERANCE = 1.2  # the height above the ground is not exact


def family(label: str) -> str:
    """One object may be called by any class of a family from one photo to the next."""
    key = class_key(label)
    return _KNOWN[key][0] if key in _KNOWN else key


def size_fit(label: str, size_m: float | None) -> float:
    """1 for a usual size or an unknown one, and less the further it is from usual."""
    if not size_m or class_key(label) not in _KNOWN:
        return 1.0
    _, least, most = _KNOWN[class_key(label)]
    return min(1.0, _SIZE_TOLERANCE * size_m / least, _SIZE_TOLERANCE * most / size_m) ** 2
