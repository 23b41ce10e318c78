"""The age of the viewer's picture in Chromium, through a link of 2 Mbit/s with 1 MB of buffer."""

import shutil
import sys

import numpy as np
from playwright.sync_api import sync_playwright

from benchmarks.loopback import server_process
from benchmarks.served import Report, parser_for
from benchmarks.thin_link import LoopCamera, ThinLink
from uavdet.media.images import read_image

READ_PAGE = "[Date.now() / 1000, +document.getElementById('frame').textContent, parseFloat(age.textContent)]"


def main() -> int:
    parser = parser_for(__doc__)
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--mbits", type=float, default=2)
    args, flags = parser.parse_known_args()
    photo = read_image(args.photo)
    photo = photo[: len(photo) // 2 * 2, : photo.shape[1] // 2 * 2]
    with (
        LoopCamera([np.roll(photo, 4 * step, axis=1) for step in range(15)]) as camera,
        server_process("--source", f"nose={camera.url}", *flags) as server,
        ThinLink(server.port, 1e6 * args.mbits) as link,
        sync_playwright() as driver,
    ):
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(link.url)
        page.click("#sources button")
        page.wait_for_selector("#link[data-state=live]")
        samples = []
        for _ in range(round(args.seconds * 5)):
            page.wait_for_timeout(200)
            now, frame, shown = page.evaluate(READ_PAGE)
            samples.append((now - camera.sent[frame], shown))
    true, shown = np.transpose(samples)
    print(f"The picture's median age, from when the camera sent it, is {np.median(true):.2f} s.")
    report = Report()
    report.at_most("The picture's greatest age, in seconds", true.max(), 1)
    report.at_most("The greatest error of the age shown, in seconds", np.abs(shown - true).max(), 0.3)
    return report.status


if __name__ == "__main__":
    sys.exit(main())
