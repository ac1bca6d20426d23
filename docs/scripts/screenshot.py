"""Draw report.png, the README's picture of the demo's report. It needs Chromium on the PATH."""

import io
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

# The finding, the first steps and the first clusters.
STYLE = "li:nth-child(n + 3) { display: none } body { padding: 1.5rem }"

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        report = Path(folder, "demo.html")
        subprocess.run([sys.executable, "-m", "diversa", "demo", "-o", report], check=True)
        quiet = ["--disable-background-networking", "--disable-component-update"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
        page = browser.new_page(viewport={"width": 1024, "height": 800})
        page.goto(report.as_uri())
        page.add_style_tag(content=STYLE)
        picture = Image.open(io.BytesIO(page.screenshot()))
    path = Path(__file__).parents[1] / "images" / "report.png"
    picture.convert("RGB").quantize(64).save(path, optimize=True)
