// A live source. The page asks for each picture when it has drawn the last, at a size that the link can carry.

import { call, RETRY_MS } from "./api.js";
import { clearCrops, splitStrip } from "./crops.js";
import { byId, clamp, sleep } from "./dom.js";
import { wantedView } from "./picture.js";
import { fail, openPlayer, reset, setDetails, setState, setThreshold, setTotals, show } from "./stage.js";

const TRANSFER_MS = 150; // the time that a picture may take on the link
const LEAST_BYTES = 4000;
const FIRST_BYTES = 25_000;
const MOST_BYTES = 600_000;
const LEAST_INTERVAL_MS = 66; // encoding pictures takes the drone's time from detection
const CROPS_INTERVAL_MS = 1000;
const FULL_PICTURE = { side: 8192, max_bytes: 50_000_000, crops: true };

/** Chooses the size of the next picture from how long the last one took. */
class Link {
  bytes = FIRST_BYTES;
  latency = null; // the least time to a reply's first bytes

  measure(bytes, firstMs, ms) {
    this.latency = Math.min(this.latency ?? firstMs, firstMs);
    if (!bytes) return;
    const fitting = (bytes * TRANSFER_MS) / Math.max(1, ms - this.latency);
    this.bytes = Math.round(clamp(Math.min(fitting, 1.5 * this.bytes), LEAST_BYTES, MOST_BYTES));
  }

  lose() {
    this.bytes = Math.max(LEAST_BYTES, Math.min(FIRST_BYTES, Math.round(this.bytes / 2)));
    this.latency = null;
  }
}

export async function showSource(name, signal) {
  const link = new Link();
  let frame = null;
  let settings = null;
  let cropsAt = -Infinity;
  let paused = false;
  let holdsFullPicture = false;

  reset("Connecting…");
  setState("connecting");
  const showPaused = openPlayer(togglePause, { file: false, signal });

  function togglePause() {
    paused = !paused;
    holdsFullPicture = false;
    showPaused(paused);
    byId("progress").textContent = paused ? "Loading this frame at full resolution…" : "";
  }

  function nextQuery() {
    if (link.latency === null) return { max_bytes: 0 };
    if (paused) return frame === null ? FULL_PICTURE : { ...FULL_PICTURE, frame };
    const query = { ...wantedView(), max_bytes: link.bytes, crops: performance.now() - cropsAt > CROPS_INTERVAL_MS };
    query.side = Math.min(query.side, FULL_PICTURE.side);
    return frame === null ? query : { ...query, after: frame };
  }

  async function update() {
    const query = nextQuery();
    const sent = performance.now();
    let began;
    const onHeaders = () => (began = performance.now());
    const reply = await call(`v1/sources/${encodeURIComponent(name)}/view`, { query, signal, onHeaders });
    const received = performance.now();
    const form = await reply.formData();
    const { status, result, region, waited_ms: waited } = JSON.parse(await form.get("message").text());
    const [picture, strip] = await Promise.all(["picture", "crops"].map((part) => form.has(part) && createImageBitmap(form.get(part))));
    link.measure(picture ? form.get("picture").size : 0, began - sent - waited, received - sent - waited);
    const isFull = query.max_bytes === FULL_PICTURE.max_bytes;
    if (signal.aborted || (paused && picture && !isFull)) return;

    showStatus(status);
    frame = result?.frame ?? frame;
    if (result?.detail) fail(`${name}: ${result.detail}.`);
    if (!result && status.state !== "live") {
      fail(`No picture: ${name} is ${status.state}${status.reason ? ` (${status.reason})` : ""}.`);
    }
    if (!picture) return;
    if (query.crops) {
      cropsAt = sent;
      if (strip) splitStrip(strip, result);
      else clearCrops();
    }
    // The two clocks differ, so the age is counted from the request. It errs high, by the request's time on the link.
    show(picture, result, { born: sent + waited - result.age_ms, region });
    holdsFullPicture = paused && isFull;
    if (holdsFullPicture) byId("progress").textContent = "Full resolution. Detection and recording go on.";
  }

  function showStatus(status) {
    if (settings !== `${status.model} ${status.conf}`) setThreshold(status.conf, status.conf);
    settings = `${status.model} ${status.conf}`;
    const warnings = [status.warning, status.recording_error && `Recording has a fault: ${status.recording_error}`];
    setState(paused ? "paused" : stateOf(status), warnings.filter(Boolean).map((text) => `${text[0].toUpperCase()}${text.slice(1)}.`).join(" "));
    setDetails(detailsOf(status));
    setTotals(status.totals);
  }

  while (!signal.aborted) {
    const pause = sleep(LEAST_INTERVAL_MS);
    try {
      if (!holdsFullPicture) await update();
    } catch (error) {
      if (signal.aborted) return;
      link.lose();
      frame = null; // the server may have restarted, and counts from 0 again
      setState(error.status ? "refused" : "disconnected");
      fail(`No picture: ${error.status === undefined ? "the server's reply cannot be read" : error.message}.`);
      await sleep(RETRY_MS);
    }
    await pause;
    await new Promise(requestAnimationFrame); // a hidden tab asks for nothing
  }
}

/** A source is called live only while its pictures can be trusted. */
export const stateOf = ({ state, condition }) => (state === "live" && condition !== "ok" ? condition : state);

function detailsOf(status) {
  return [
    ["Source's model", status.model],
    ["Frames examined", status.answered],
    ["Frames skipped", status.dropped],
    ["Damaged pictures", status.damaged],
    ["Frames lost", status.undecodable],
    ["Reconnects", status.reconnects],
  ];
}
