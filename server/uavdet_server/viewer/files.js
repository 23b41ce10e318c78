// A photo or a video file of the user's. The server examines a video frame by frame, and none is skipped.

import { call, callJson, RETRY_MS } from "./api.js";
import { cropPicture } from "./crops.js";
import { byId, clamp, onKeys, sleep } from "./dom.js";
import { VideoFrames } from "./frames.js";
import { fail, openPlayer, reset, setState, setThreshold, show } from "./stage.js";

const LOWEST_SCORE = 0.05; // asked of the server once, so that the slider needs no new request
const SILENCE_MS = 60_000; // a large still takes a small CPU many seconds
const MOST_BYTES = 64 * 2 ** 20; // the server closes the connection on more, and a browser then hides its reason
const PASSING_FAULTS = [0, 401, 408, 502, 503, 504];

function prepare(notice, model) {
  reset(notice);
  const conf = Math.min(LOWEST_SCORE, model.conf);
  setThreshold(model.conf, conf);
  return { conf, model: model.name };
}

export async function showPhoto(file, model, signal) {
  const query = { ...prepare("Detecting…", model), picture: true };
  if (file.size > MOST_BYTES) return fail(`${file.name}: the file is past the limit of ${MOST_BYTES / 2 ** 20} MiB`);
  try {
    const result = await callJson("v1/detect", { query, body: file, signal, silenceMs: SILENCE_MS });
    const jpeg = Uint8Array.from(atob(result.picture), (character) => character.charCodeAt(0));
    const picture = await createImageBitmap(new Blob([jpeg]));
    if (signal.aborted) return;
    cropPicture(picture, result);
    show(picture, result);
  } catch (error) {
    if (!signal.aborted) fail(`${file.name}: ${error.status === undefined ? "this browser cannot draw it" : error.message}`);
  }
}

export async function showVideo(file, model, signal) {
  const query = prepare("Opening…", model);
  let video;
  try {
    video = await VideoFrames.open(file, signal);
  } catch {
    if (!signal.aborted) fail(`This browser cannot read the frames of ${file.name}. Use uavdet detect, or --source.`);
    return;
  }
  if (!signal.aborted) await new Review(video, query, signal).run();
}

class Review {
  examined = []; // for each frame, its time and the server's reply as a Blob, which a browser can keep on disk
  end = null; // once no more frames will be examined: "ended" or "stopped"
  position = -1;
  wanted = 0;
  paused = false;
  wake = () => {};

  constructor(video, query, signal) {
    Object.assign(this, { video, query, signal });
    this.showPaused = openPlayer(() => this.togglePause(), { file: true, signal });
    const back = () => this.goTo(this.wanted - 1);
    const forward = () => this.goTo(this.wanted + 1);
    byId("back").addEventListener("click", back, { signal });
    byId("forward").addEventListener("click", forward, { signal });
    byId("position").addEventListener("input", ({ target }) => this.goTo(target.valueAsNumber), { signal });
    onKeys({ ",": back, ".": forward }, signal);
  }

  get last() {
    return this.end ? this.examined.length - 1 : this.examined.length;
  }

  togglePause() {
    this.paused = !this.paused;
    if (this.paused) this.wanted = Math.max(0, this.position);
    else if (this.end && this.position === this.last) this.wanted = 0;
    this.wake();
    this.drawProgress();
  }

  goTo(index) {
    this.paused = true;
    this.wanted = clamp(index, 0, this.last);
    this.wake();
    this.drawProgress();
  }

  async run() {
    while (!this.signal.aborted) {
      if (this.wanted === this.position && !this.paused) this.wanted += 1;
      if (this.wanted > this.last) this.goTo(this.last);
      this.drawProgress();
      if (this.wanted === this.position || this.last < 0) await new Promise((resolve) => (this.wake = resolve));
      else await this.step(this.wanted);
    }
  }

  async step(index) {
    try {
      const { sought, time, picture } = await this.read(index);
      if (!picture) return void (this.end = "ended");
      const pace = sleep(this.paused ? 0 : 1000 * Math.min(1, time - (this.examined[index - 1]?.time ?? time)));
      this.examined[index] ??= { sought, time, reply: await this.examine(picture) };
      const result = JSON.parse(await this.examined[index].reply.text());
      if (this.signal.aborted || index !== this.wanted) return picture.close();
      this.position = index;
      cropPicture(picture, result);
      show(picture, { ...result, frame: index });
      await pace;
    } catch (error) {
      if (this.signal.aborted) return;
      if (PASSING_FAULTS.includes(error.status)) {
        fail(`Frame ${index} is waiting: ${error.message}.`);
        return sleep(RETRY_MS);
      }
      const cause = error.status ? error.message : "this browser cannot decode it";
      if (index < this.examined.length) fail(`Frame ${index} cannot be shown: ${cause}.`);
      else fail(`Frame ${index} and all after it were not examined: ${cause}.`);
      this.end ??= "stopped";
      this.paused = true;
      this.wanted = this.position;
    }
  }

  async read(index) {
    if (index < this.examined.length) return this.video.at(this.examined[index]);
    return (await this.video.after(this.examined.at(-1))) ?? {};
  }

  async examine(picture) {
    const canvas = new OffscreenCanvas(picture.width, picture.height);
    canvas.getContext("2d").drawImage(picture, 0, 0);
    const body = await canvas.convertToBlob({ type: "image/jpeg", quality: 0.92 });
    return (await call("v1/detect", { query: this.query, body, signal: this.signal, silenceMs: SILENCE_MS })).blob();
  }

  drawProgress() {
    const count = this.examined.length;
    const reached = (this.examined.at(-1)?.time ?? 0).toFixed(1);
    const length = Number.isFinite(this.video.duration) ? ` of ${this.video.duration.toFixed(1)} s` : "";
    byId("progress").textContent = `${count} frames examined, to ${reached} s${length}`;
    Object.assign(byId("position"), { max: Math.max(0, count - 1), value: this.wanted });
    this.showPaused(this.paused);
    const atEnd = this.end && this.position === this.last;
    setState(atEnd || this.end === "stopped" ? this.end : this.paused ? "paused" : this.end ? "playing" : "examining");
  }
}
