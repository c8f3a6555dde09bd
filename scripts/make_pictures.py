"""Makes the manual's pictures from the folder that `ppgeo demo` wrote. Needs `chromium` on the PATH."""

import argparse
import csv
import os
import re
import subprocess
import tempfile
from pathlib import Path

import av
import numpy as np
from matplotlib.figure import Figure
from PIL import Image, ImageOps

IMAGES = Path(__file__).resolve().parents[1] / "docs" / "images"
JPEG_QUALITY = 82
WINDOW_SIZE = "800,1200"
DEPTH_ROWS = 2


def save(picture: Image.Image, path: Path) -> None:
    picture.convert("RGB").save(path, quality=JPEG_QUALITY, optimize=True, subsampling=0)
    print(f"{path}: {path.stat().st_size // 1000} kB")


def sharpest_turn(log: Path) -> float:
    """Return the time in seconds at which the driver steers most."""
    with log.open(encoding="utf-8", newline="") as table:
        row = max(csv.DictReader(table), key=lambda row: abs(float(row["steering"])))
    return float(row["time"])


def frame_at(video: Path, seconds: float) -> Image.Image:
    with av.open(video) as container:
        return min(container.decode(video=0), key=lambda frame: abs(frame.time - seconds)).to_image()


def screenshot(html: str) -> Image.Image:
    """Return the page as a browser shows it, with a border and without the blank space below."""
    with tempfile.TemporaryDirectory() as folder:
        page = Path(folder, "page.html")
        page.write_text(html, encoding="utf-8")
        path = page.with_suffix(".png")
        command = [
            "chromium",
            "--headless",
            "--disable-gpu",
            f"--user-data-dir={folder}",
            f"--window-size={WINDOW_SIZE}",
        ]
        command.append("--host-resolver-rules=MAP * ~NOTFOUND")  # The page needs no network.
        if hasattr(os, "geteuid") and os.geteuid() == 0:
            command.append("--no-sandbox")  # Chromium does not start as root otherwise.
        subprocess.run([*command, f"--screenshot={path}", page.as_uri()], check=True, capture_output=True)
        picture = Image.open(path).convert("RGB")
    _, margin, _, bottom = ImageOps.invert(picture).getbbox()
    return ImageOps.expand(picture.crop((0, 0, picture.width, bottom + margin)), border=2, fill="gray")


def pipeline(frame: Image.Image, depth: Image.Image, steering: Image.Image) -> Image.Image:
    """Return the three pictures of one moment side by side, with the steps that lead from each to the next."""
    panels = [
        (frame, "Driving video", "No labels, no calibration"),
        (depth, "Depth and camera motion", "Stage 1 learns these from the video"),
        (steering, "An encoder, then a policy", "Stage 2 learns the encoder;\na few labels teach it to steer"),
    ]
    figure = Figure((12, 2.7), dpi=100)
    figure.subplots_adjust(left=0.01, right=0.99, bottom=0.12, top=0.87, wspace=0.12)
    for index, (picture, title, caption) in enumerate(panels):
        axes = figure.add_subplot(1, len(panels), index + 1, xticks=[], yticks=[], frame_on=False)
        axes.imshow(np.asarray(picture))
        axes.set_title(title, fontsize=13, fontweight="bold")
        axes.set_xlabel(caption, fontsize=11)
        if index:
            axes.text(-0.06, 0.5, "→", fontsize=24, ha="center", va="center", transform=axes.transAxes)
    with tempfile.TemporaryFile() as file:
        figure.savefig(file, format="png", bbox_inches="tight")
        return Image.open(file).convert("RGB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("demo", type=Path, help="the folder that `ppgeo demo` wrote")
    parser.add_argument("--out", type=Path, default=IMAGES, help="the folder for the pictures")
    arguments = parser.parse_args()
    demo = arguments.demo
    out = arguments.out
    out.mkdir(parents=True, exist_ok=True)

    seconds = sharpest_turn(demo / "unseen.csv")
    frame = frame_at(demo / "unseen.mp4", seconds)
    # The demo's replay has the policy's commands on the left, and depth on the right.
    replay = frame_at(demo / "replay.mp4", seconds)
    steering = replay.crop((0, 0, replay.width // 2, replay.height))
    depth = replay.crop((replay.width // 2, 0, replay.width, replay.height))
    save(pipeline(frame, depth, steering), out / "pipeline.jpg")
    save(steering, out / "replay.jpg")

    preview = Image.open(demo / "depth.png")
    row_height = round(preview.width / 2 * frame.height / frame.width)
    save(preview.crop((0, 0, preview.width, DEPTH_ROWS * row_height)), out / "depth.jpg")

    report = (demo / "shards" / "report.html").read_text(encoding="utf-8")
    # The heading would show where the demo's folder was.
    report = re.sub(r"<h2>.*drive\.mp4</h2>", "<h2>drive.mp4</h2>", report)
    save(screenshot(report), out / "ingest-report.jpg")


if __name__ == "__main__":
    main()
