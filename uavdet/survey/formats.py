"""Finds as GeoJSON, KML, GPX and CSV. A file is a head, a piece for each find and a tail.

The report exports accepted finds by joining the same pieces.
"""

import csv
import io
import json
import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any
from xml.sax.saxutils import escape

from uavdet.names import spreadsheet_text
from uavdet.survey.finds import Find

Feature = dict[str, Any]

_NOT_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_XML_HEAD = '<?xml version="1.0" encoding="UTF-8"?>\n'
_COLUMNS = (
    "rank",
    "label",
    "score",
    "latitude",
    "longitude",
    "error_m",
    "size_m",
    "seen",
    "covered",
    "source",
    "reason",
)


@dataclass(frozen=True)
class Format:
    head: str
    piece: Callable[[Feature], str]  # empty for a find that the format cannot hold
    separator: str
    tail: str

    def text(self, features: Iterable[Feature]) -> str:
        return self.head + self.separator.join(filter(None, map(self.piece, features))) + self.tail


def as_feature(rank: int, find: Find) -> Feature:
    place, error_m, reason = find.position
    properties = {
        "rank": rank,
        "label": find.label,
        "score": find.score,
        "error_m": error_m and math.ceil(10 * error_m) / 10,
        "size_m": find.size_m and round(find.size_m, 2),
        "seen": len(find.sightings),
        "covered": find.covered,
        "sightings": [
            {"source": sighting.photo.name, "box": sighting.candidate.box, "score": sighting.candidate.score}
            for sighting in find.sightings
        ],
    }
    if reason:
        properties["reason"] = reason
    geometry = place and {"type": "Point", "coordinates": [round(place[1], 7), round(place[0], 7)]}
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def _flat(feature: Feature) -> dict[str, Any]:
    fields: dict[str, Any] = {**feature["properties"], "source": feature["properties"]["sightings"][0]["source"]}
    if feature["geometry"]:
        fields["longitude"], fields["latitude"] = (f"{value:.7f}" for value in feature["geometry"]["coordinates"])
    return fields


def _name_and_description(fields: dict[str, Any]) -> tuple[str, str]:
    parts = [
        f"within {fields['error_m']:g} m" if fields["error_m"] else None,
        fields.get("reason"),
        f"score {fields['score']:.2f}",
        f"seen in {fields['seen']} of {fields['covered']} photos",
        fields["source"],
    ]
    return f"{fields['rank']} {fields['label']}", "; ".join(filter(None, parts))


def _xml(text: str) -> str:
    return escape(_NOT_XML.sub("\ufffd", text))


def _placemark(feature: Feature) -> str:
    fields = _flat(feature)
    name, description = _name_and_description(fields)
    point = ""
    if feature["geometry"]:
        point = f"<Point><coordinates>{fields['longitude']},{fields['latitude']}</coordinates></Point>"
    description = _xml(escape(description))  # twice, since viewers show it as HTML
    return f"<Placemark><name>{_xml(name)}</name><description>{description}</description>{point}</Placemark>\n"


def _waypoint(feature: Feature) -> str:
    if not feature["geometry"]:
        return ""
    fields = _flat(feature)
    name, description = map(_xml, _name_and_description(fields))
    place = f'lat="{fields["latitude"]}" lon="{fields["longitude"]}"'
    return f"<wpt {place}><name>{name}</name><desc>{description}</desc></wpt>\n"


def _csv_row(feature: Feature) -> str:
    fields = _flat(feature)
    for column in ("label", "source"):
        fields[column] = spreadsheet_text(fields[column])
    line = io.StringIO()
    csv.DictWriter(line, _COLUMNS, extrasaction="ignore").writerow(fields)
    return line.getvalue()


FORMATS = {
    "geojson": Format('{"type": "FeatureCollection", "features": [\n', json.dumps, ",\n", "\n]}\n"),
    "kml": Format(
        _XML_HEAD + '<kml xmlns="http://www.opengis.net/kml/2.2"><Document><name>finds</name>\n',
        _placemark,
        "",
        "</Document></kml>\n",
    ),
    "gpx": Format(
        _XML_HEAD + '<gpx version="1.1" creator="uavdet" xmlns="http://www.topografix.com/GPX/1/1">\n',
        _waypoint,
        "",
        "</gpx>\n",
    ),
    "csv": Format("\ufeff" + ",".join(_COLUMNS) + "\r\n", _csv_row, "", ""),  # Excel needs the mark to read UTF-8
}
