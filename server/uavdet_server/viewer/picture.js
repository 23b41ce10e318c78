// The canvas: one picture with its boxes, which can be zoomed and panned by mouse, touch and keys.

import { byId, clamp, colour, onKeys } from "./dom.js";

const MOST_SCALE = 24; // screen pixels for a pixel of the image
const ZOOM_STEP = 1.5;
const PAN_STEP = 80;
const MOST_LABELS = 150;
const LABEL_HEIGHT = 14;
const LABEL_GAP = 6;
const BOX_MARGIN = 2; // the line goes around an object, as it would cover a small one

const canvas = byId("canvas");
const pointers = new Map();
let scene = null; // { picture, region, width, height, objects }: `picture` shows `region` of the image
let zoom = 1; // 1 shows all
let centre = [0, 0];

export function setScene(next) {
  const sameSize = next && scene && next.width === scene.width && next.height === scene.height;
  scene = next;
  if (!sameSize) zoom = 1;
  draw();
}

export function zoomTo([x1, y1, x2, y2]) {
  if (!scene) return;
  const side = Math.max(x2 - x1, y2 - y1, 12);
  zoom = Math.min(canvas.clientWidth, canvas.clientHeight) / (6 * side) / fitScale();
  centre = [(x1 + x2) / 2, (y1 + y2) / 2];
  draw();
}

/** The part of the image that is in view, and the most pixels that the screen can show along it. */
export function wantedView() {
  const side = Math.ceil(Math.max(canvas.width, canvas.height, 1));
  if (!scene || zoom === 1) return { side };
  const [left, top] = toImage(0, 0).map((value) => Math.max(0, Math.floor(value)));
  const [right, bottom] = toImage(canvas.clientWidth, canvas.clientHeight).map(Math.ceil);
  return { side, left, top, right, bottom };
}

const fitScale = () => Math.min(canvas.clientWidth / scene.width, canvas.clientHeight / scene.height);
const scale = () => zoom * fitScale();
const halves = () => [canvas.clientWidth / 2, canvas.clientHeight / 2];
const toImage = (...point) => halves().map((half, axis) => centre[axis] + (point[axis] - half) / scale());

function toScreen([x1, y1, x2, y2], margin = 0) {
  const [left, top] = toImage(0, 0);
  const factor = scale();
  const [x, y] = [(x1 - left) * factor - margin, (y1 - top) * factor - margin];
  return [x, y, (x2 - x1) * factor + 2 * margin, (y2 - y1) * factor + 2 * margin];
}

function limitView() {
  zoom = clamp(zoom, 1, Math.max(1, MOST_SCALE / fitScale()));
  centre = [scene.width, scene.height].map((length, axis) => {
    const reach = Math.min(halves()[axis] / scale(), length / 2);
    return clamp(centre[axis], reach, length - reach);
  });
}

function zoomBy(factor, point = halves()) {
  if (!scene) return;
  const before = toImage(...point);
  zoom *= factor;
  limitView();
  const after = toImage(...point);
  centre = centre.map((value, axis) => value + before[axis] - after[axis]);
  draw();
}

function panBy(...shift) {
  if (!scene) return;
  centre = centre.map((value, axis) => value - shift[axis] / scale());
  draw();
}

function draw() {
  canvas.width = Math.round(canvas.clientWidth * devicePixelRatio);
  canvas.height = Math.round(canvas.clientHeight * devicePixelRatio);
  if (!scene || !canvas.width || !canvas.height) return;
  limitView();
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.imageSmoothingQuality = scale() * devicePixelRatio < 0.5 ? "medium" : "low";
  pen.drawImage(scene.picture, ...toScreen(scene.region));
  const screen = [0, 0, canvas.clientWidth, canvas.clientHeight];
  const visible = scene.objects
    .map((object) => ({ object, place: toScreen(object.box, BOX_MARGIN) }))
    .filter(({ place }) => overlap(place, screen));
  pen.lineWidth = 1.5;
  for (const { object, place } of visible) {
    pen.strokeStyle = colour(object.class_id);
    pen.strokeRect(...place);
  }
  drawLabels(pen, visible);
}

export function describe({ label, score, track_id: id }) {
  return `${id == null ? "" : `#${id} `}${label} ${score.toFixed(2)}`;
}

/** A label goes only where it covers no box and no other label. Zooming in makes room for more. */
function drawLabels(pen, visible) {
  Object.assign(pen, { font: "12px system-ui", textBaseline: "top", lineJoin: "round", lineWidth: 2.5, strokeStyle: "#000c" });
  const taken = visible.map(({ place }) => place);
  for (const { object, place } of visible.slice(0, MOST_LABELS)) {
    const [x, y, , height] = place;
    const text = describe(object);
    const width = pen.measureText(text).width + LABEL_GAP;
    const left = clamp(x, 0, canvas.clientWidth - width);
    const spot = [y - LABEL_HEIGHT - 1, y + height + 2]
      .filter((top) => top >= 0 && top + LABEL_HEIGHT <= canvas.clientHeight)
      .map((top) => [left, top, width, LABEL_HEIGHT])
      .find((candidate) => !taken.some((other) => overlap(candidate, other)));
    if (!spot) continue;
    taken.push(spot);
    pen.fillStyle = colour(object.class_id, 82);
    pen.strokeText(text, spot[0], spot[1] + 1);
    pen.fillText(text, spot[0], spot[1] + 1);
  }
}

function overlap([x, y, width, height], [otherX, otherY, otherWidth, otherHeight]) {
  return x < otherX + otherWidth && otherX < x + width && y < otherY + otherHeight && otherY < y + height;
}

function movePointer({ pointerId, offsetX, offsetY }) {
  const before = pointers.get(pointerId);
  if (!before) return;
  const now = [offsetX, offsetY];
  pointers.set(pointerId, now);
  const other = [...pointers.values()].find((point) => point !== now);
  if (!other) return panBy(now[0] - before[0], now[1] - before[1]);
  const distance = ([x, y]) => Math.max(1, Math.hypot(x - other[0], y - other[1]));
  zoomBy(distance(now) / distance(before), other);
}

canvas.onpointerdown = ({ pointerId, offsetX, offsetY }) => {
  canvas.setPointerCapture(pointerId);
  pointers.set(pointerId, [offsetX, offsetY]);
};
canvas.onpointermove = movePointer;
canvas.onpointerup = canvas.onpointercancel = ({ pointerId }) => pointers.delete(pointerId);
canvas.ondblclick = ({ offsetX, offsetY }) => zoomBy(3, [offsetX, offsetY]);
canvas.onwheel = (event) => {
  event.preventDefault();
  zoomBy(ZOOM_STEP ** clamp(-event.deltaY / 100, -1, 1), [event.offsetX, event.offsetY]);
};

const zoomIn = () => zoomBy(ZOOM_STEP);
const zoomOut = () => zoomBy(1 / ZOOM_STEP);
const showAll = () => zoomBy(0);
byId("zoom-in").onclick = zoomIn;
byId("zoom-out").onclick = zoomOut;
byId("zoom-fit").onclick = showAll;
onKeys({
  "+": zoomIn,
  "=": zoomIn,
  "-": zoomOut,
  0: showAll,
  ArrowLeft: () => panBy(PAN_STEP, 0),
  ArrowRight: () => panBy(-PAN_STEP, 0),
  ArrowUp: () => panBy(0, PAN_STEP),
  ArrowDown: () => panBy(0, -PAN_STEP),
});
new ResizeObserver(draw).observe(canvas);
