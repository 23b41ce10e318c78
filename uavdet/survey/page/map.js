// The ground that was covered and the finds on it, north up, with no map tiles.

const METRES_A_DEGREE = 111_320;
const DOT_COLOURS = { undecided: "#ffb000", accepted: "#ffffff", rejected: "#59616d" };
const CLICK_PIXELS = 12;

class GroundMap {
  constructor(canvas, photos, onPick) {
    this.canvas = canvas;
    this.finds = [];
    this.chosen = null;
    const located = photos.filter((photo) => photo.camera);
    this.origin = located[0]?.camera;
    this.cameras = located.map((photo) => this.metres(photo.camera));
    this.outlines = located.map((photo) => photo.outline.map((corner) => this.metres(corner)));
    this.centre = [0, 0];
    this.scale = null; // pixels a metre; set once the canvas has a size
    new ResizeObserver(() => this.draw()).observe(canvas);
    this.listen(onPick);
  }

  metres([latitude, longitude]) {
    const east = ((longitude - this.origin[1] + 540) % 360) - 180;
    const shrink = Math.cos((this.origin[0] * Math.PI) / 180);
    return [east * shrink * METRES_A_DEGREE, (latitude - this.origin[0]) * METRES_A_DEGREE];
  }

  pixel([east, north]) {
    return [this.width / 2 + (east - this.centre[0]) * this.scale, this.height / 2 - (north - this.centre[1]) * this.scale];
  }

  show(finds, chosen) {
    if (chosen?.place && chosen !== this.chosen && this.scale) {
      const [x, y] = this.pixel(this.metres(chosen.place));
      if (x < 0 || y < 0 || x > this.width || y > this.height) this.centre = this.metres(chosen.place);
    }
    this.finds = finds;
    this.chosen = chosen;
    this.draw();
  }

  listen(onPick) {
    let dragged = 0;
    this.canvas.onpointerdown = (event) => {
      dragged = 0;
      this.canvas.setPointerCapture(event.pointerId);
    };
    this.canvas.onpointermove = ({ buttons, movementX, movementY }) => {
      if (!buttons) return;
      dragged += Math.hypot(movementX, movementY);
      this.centre = [this.centre[0] - movementX / this.scale, this.centre[1] + movementY / this.scale];
      this.draw();
    };
    this.canvas.onclick = ({ offsetX, offsetY }) => {
      const find = dragged < 4 && this.nearest(offsetX, offsetY);
      if (find) onPick(find);
    };
    this.canvas.onwheel = (event) => {
      event.preventDefault();
      const factor = event.deltaY < 0 ? 1.25 : 0.8;
      const step = (1 - 1 / factor) / this.scale; // keeps the ground under the pointer in place
      this.centre[0] += (event.offsetX - this.width / 2) * step;
      this.centre[1] -= (event.offsetY - this.height / 2) * step;
      this.scale *= factor;
      this.draw();
    };
  }

  nearest(x, y) {
    let best = null;
    let least = CLICK_PIXELS;
    for (const find of this.finds.filter((find) => find.place)) {
      const [dotX, dotY] = this.pixel(this.metres(find.place));
      const distance = Math.hypot(dotX - x, dotY - y);
      if (distance < least) [best, least] = [find, distance];
    }
    return best;
  }

  fit() {
    const points = [...this.cameras, ...this.outlines.flat()];
    const extreme = (pick, axis) => points.reduce((value, point) => pick(value, point[axis]), points[0][axis]);
    const [west, east] = [extreme(Math.min, 0), extreme(Math.max, 0)];
    const [south, north] = [extreme(Math.min, 1), extreme(Math.max, 1)];
    this.centre = [(west + east) / 2, (south + north) / 2];
    this.scale = 0.9 * Math.min(this.width / Math.max(east - west, 50), this.height / Math.max(north - south, 50));
  }

  draw() {
    this.frame ??= requestAnimationFrame(() => {
      this.frame = null;
      this.paint();
    });
  }

  paint() {
    this.width = this.canvas.clientWidth;
    this.height = this.canvas.clientHeight;
    this.canvas.width = this.width * devicePixelRatio;
    this.canvas.height = this.height * devicePixelRatio;
    const context = this.canvas.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    context.font = "13px system-ui";
    if (!this.origin) {
      context.fillStyle = "#9aa4b2";
      context.fillText("No photo has a GPS position.", 12, 24);
      return;
    }
    if (!this.scale) this.fit();
    this.paintGround(context);
    this.paintFinds(context);
    this.paintScale(context);
  }

  paintGround(context) {
    context.fillStyle = "#2f7d4f55";
    for (const outline of this.outlines) {
      context.beginPath();
      for (const corner of outline) context.lineTo(...this.pixel(corner));
      context.fill();
    }
    context.fillStyle = "#b9c4d2";
    for (const [x, y] of this.cameras.map((camera) => this.pixel(camera))) {
      context.fillRect(x - 3, y - 0.5, 6, 1);
      context.fillRect(x - 0.5, y - 3, 1, 6);
    }
  }

  paintFinds(context) {
    const circle = (find, radius) => {
      context.beginPath();
      context.arc(...this.pixel(this.metres(find.place)), radius, 0, 2 * Math.PI);
    };
    const radius = this.finds.length > 1000 ? 1.5 : 3;
    for (const state of ["rejected", "undecided", "accepted"]) {
      context.fillStyle = DOT_COLOURS[state];
      for (const find of this.finds.filter((find) => find.place && find.state === state)) {
        circle(find, state === "accepted" ? 5 : radius);
        context.fill();
      }
    }
    if (!this.chosen?.place) return;
    context.strokeStyle = context.fillStyle = "#6cb2ff";
    context.lineWidth = 2;
    circle(this.chosen, 5);
    context.fill();
    circle(this.chosen, Math.max(this.chosen.error_m * this.scale, 8));
    context.stroke();
  }

  paintScale(context) {
    const longest = 120 / this.scale;
    const power = 10 ** Math.floor(Math.log10(longest));
    const metres = power * [5, 2, 1].find((step) => step * power <= longest);
    context.fillStyle = "#e6e9ee";
    context.fillRect(12, this.height - 12, metres * this.scale, 2);
    context.fillText(`${metres.toLocaleString("en")} m`, 12, this.height - 18);
    context.fillText("↑ N", this.width - 36, 20);
  }
}
