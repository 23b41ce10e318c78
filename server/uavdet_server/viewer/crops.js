// The strip of crops under the picture. A click on one zooms to its object.

import { byId, clamp, colour, element } from "./dom.js";
import { describe, zoomTo } from "./picture.js";

const MOST_CROPS = 60;
const SIDE = 96;
const LEAST_SIDE = 32; // in pixels of the image

let rows = [];

/** From a picture of the whole image, which may have been shrunk. */
export function cropPicture(picture, { width, height, detections }) {
  const shrink = picture.width / width;
  setCrops(picture, detections.slice(0, MOST_CROPS), ({ box: [x1, y1, x2, y2] }) => {
    const side = Math.max(LEAST_SIDE, 2 * Math.max(x2 - x1, y2 - y1));
    const left = clamp((x1 + x2 - side) / 2, 0, width - side);
    const top = clamp((y1 + y2 - side) / 2, 0, height - side);
    return [left, top, side, side].map((value) => value * shrink);
  });
}

/** From the server's strip of squares, which it cut at full resolution. */
export function splitStrip(strip, { detections }) {
  const side = strip.height;
  setCrops(strip, detections.slice(0, strip.width / side), (_, index) => [index * side, 0, side, side]);
}

export const clearCrops = () => setCrops(null, []);

export function filterCrops(threshold) {
  for (const { row, score } of rows) row.hidden = score < threshold;
}

function setCrops(image, objects, placeOf) {
  rows = objects.map((object, index) => {
    const canvas = Object.assign(element("canvas"), { width: SIDE, height: SIDE });
    canvas.getContext("2d").drawImage(image, ...placeOf(object, index), 0, 0, SIDE, SIDE);
    const id = object.track_id == null ? "" : `#${object.track_id} `;
    const button = element("button", "", canvas, element("span", "", object.label), element("span", "", id + object.score.toFixed(2)));
    button.title = describe(object);
    button.style.borderColor = colour(object.class_id);
    button.onclick = () => zoomTo(object.box);
    return { row: element("li", "", button), score: object.score };
  });
  byId("crops").replaceChildren(...rows.map(({ row }) => row));
}
