// Reads every frame of a video file by seeking, since a playing video drops those that the page is too slow for.

const RESOLUTION_S = 0.004; // frames that last less than this may be missed
const FIRST_INTERVAL_S = 1 / 30;
const TIMEOUT_MS = 30_000;

export class VideoFrames {
  interval = FIRST_INTERVAL_S;

  static async open(file, signal) {
    const video = Object.assign(document.createElement("video"), { muted: true, preload: "auto" });
    const url = URL.createObjectURL(file);
    signal.addEventListener("abort", () => URL.revokeObjectURL(url));
    await until(video, "loadeddata", () => (video.src = url));
    const frames = Object.assign(new VideoFrames(), { video });
    await frames.checkTimeStamps();
    return frames;
  }

  get duration() {
    return this.video.duration;
  }

  /** The picture of a frame that `after` gave. */
  async at({ sought }) {
    return this.take(sought, await this.seek(sought));
  }

  /** The frame that follows `last`, or the first if that is undefined, or null at the end. */
  async after(last) {
    if (!last) return this.at({ sought: RESOLUTION_S / 2 });
    // The rate may vary, so find two near times, `low` showing the last frame and `high` a later one.
    let low = last.sought;
    let high = low + this.interval;
    let time = await this.seek(high);
    for (let step = RESOLUTION_S; time <= last.time; step *= 2) {
      if (high >= this.duration) return null;
      low = high;
      high += step;
      time = await this.seek(high);
    }
    let frame = await this.take(high, time);
    for (let probe = high - 0.99 * RESOLUTION_S; frame.sought - low > RESOLUTION_S; probe = (low + frame.sought) / 2) {
      time = await this.seek(probe);
      if (time <= last.time) {
        low = probe;
      } else {
        frame.picture.close();
        frame = await this.take(probe, time);
      }
    }
    this.interval = frame.time - last.time;
    return frame;
  }

  /** Frames can be told apart only if the browser gives their own time stamps, and not the time that was sought. */
  async checkTimeStamps() {
    const sought = Math.min(0.618 * this.duration, 1.2345);
    const time = await this.seek(sought);
    if (Math.abs(time - sought) < 1e-5 || (time === 0 && sought > 1.2)) throw new Error("no time stamps");
  }

  async take(sought, time) {
    return { sought, time, picture: await createImageBitmap(this.video) };
  }

  /** Gives the time stamp of the frame that is then shown. */
  async seek(time) {
    await until(this.video, "seeked", () => (this.video.currentTime = Math.min(time, this.duration)));
    const frame = new VideoFrame(this.video);
    const stamp = frame.timestamp / 1e6;
    frame.close();
    return stamp;
  }
}

function until(video, event, start) {
  let timer;
  return new Promise((resolve, reject) => {
    if (video.error) return reject(video.error);
    video[`on${event}`] = resolve;
    video.onerror = reject;
    timer = setTimeout(() => reject(new Error("the video does not respond")), TIMEOUT_MS);
    start();
  }).finally(() => clearTimeout(timer));
}
