// Shows one result: its picture, counts and age, or why there is none.

import { clearCrops, filterCrops } from "./crops.js";
import { byId, colour, element, onKeys } from "./dom.js";
import { setScene } from "./picture.js";

const DELAYED_MS = 2000; // an older picture is not called live
const RECEIVING = ["live", "damaged", "blank", "frozen"];
const slider = byId("threshold");

let shown = null; // { picture, result, region, born, stale }
let state = null;
let warning = "";

/** `born` is when a live picture reached the server, on this page's clock. `picture` shows `region` of the image. */
export function show(picture, result, { born = null, region = [0, 0, result.width, result.height] } = {}) {
  const before = shown;
  shown = { picture, result, region, born, stale: false };
  notify("");
  draw();
  before?.picture.close();
}

/** There is no current picture, which must never look like a scene with nothing in it. */
export function fail(reason) {
  if (shown) shown.stale = true;
  clearCrops();
  notify(reason, true);
  draw();
}

export function reset(notice) {
  shown?.picture.close();
  shown = state = null;
  warning = "";
  byId("player").hidden = true;
  setDetails([]);
  setTotals(null);
  clearCrops();
  notify(notice);
  draw();
}

/** Results hold the scores above `least`. */
export function setThreshold(value, least) {
  slider.min = Math.floor(100 * least + 1e-6) / 100;
  slider.value = Math.floor(100 * value + 1e-6) / 100;
  draw();
}

export function setState(next, nextWarning = "") {
  state = next;
  warning = nextWarning;
  drawStatus();
}

const toRow = ([name, value]) => element("div", "", element("dt", "", name), element("dd", "", value));

export const setDetails = (pairs) => byId("details").replaceChildren(...pairs.map(toRow));

/** The number of tracks of each class, or null if the input is not tracked. */
export function setTotals(totals) {
  const pairs = Object.entries(totals ?? {}).sort(([a], [b]) => a.localeCompare(b));
  byId("tracked").hidden = totals === null;
  byId("tracked-total").textContent = pairs.reduce((sum, [, count]) => sum + count, 0);
  byId("totals").replaceChildren(...pairs.map(toRow));
}

/** Shows the pause button, and for a file the other controls. Gives a function that sets the button's word. */
export function openPlayer(toggle, { file, signal }) {
  byId("player").hidden = false;
  byId("player").classList.toggle("file", file);
  byId("progress").textContent = "";
  byId("pause").addEventListener("click", toggle, { signal });
  onKeys({ " ": toggle }, signal);
  const showPaused = (paused) => (byId("pause").textContent = paused ? "Play" : "Pause");
  showPaused(false);
  return showPaused;
}

function notify(text, isFault = false) {
  byId("notice").textContent = text;
  byId("notice").classList.toggle("fault", isFault);
}

function draw() {
  const current = shown !== null && !shown.stale;
  const objects = current ? shown.result.detections.filter(({ score }) => score >= slider.valueAsNumber) : [];
  byId("threshold-value").textContent = slider.valueAsNumber.toFixed(2);
  byId("frame").textContent = shown?.result.frame ?? "–";
  byId("total").textContent = current ? objects.length + countMark(shown.result) : "–";
  byId("canvas").classList.toggle("stale", !current);
  setScene(shown && { ...shown, width: shown.result.width, height: shown.result.height, objects });
  filterCrops(slider.valueAsNumber);
  drawCounts(objects);
  drawStatus();
}

const countMark = ({ damaged, truncated }) => (damaged ? "?" : truncated ? "+" : "");

function drawCounts(objects) {
  const classes = new Map();
  for (const { class_id, label } of objects) {
    classes.set(class_id, { label, count: (classes.get(class_id)?.count ?? 0) + 1 });
  }
  const rows = [...classes].sort(([a], [b]) => a - b).map(([classId, { label, count }]) => {
    const swatch = element("span", "swatch");
    swatch.style.background = colour(classId);
    return element("li", "", swatch, element("span", "name", label), element("span", "count", count));
  });
  byId("counts").replaceChildren(...rows);
}

function drawStatus() {
  const now = performance.now();
  const age = shown?.born == null ? null : Math.max(0, now - shown.born);
  const current = shown !== null && !shown.stale;
  const damaged = current && shown.result.damaged;
  let word = state;
  if (RECEIVING.includes(state) && !current) word = "waiting";
  else if (RECEIVING.includes(state) && age > DELAYED_MS) word = "delayed";
  else if (state === "live" && damaged) word = "damaged";
  byId("link").textContent = byId("link").dataset.state = word ?? "–";
  byId("age").textContent = age === null ? "–" : `${(age / 1000).toFixed(1)} s`;
  const text = warning || (damaged ? "This picture is damaged: objects may be missed." : "");
  if (byId("warning").textContent !== text) byId("warning").textContent = text;
}

slider.addEventListener("input", draw);
setInterval(drawStatus, 100);
draw();
