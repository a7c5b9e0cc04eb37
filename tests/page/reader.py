"""A page as its reader meets it: the text, the pixels, and the readout beside the pointer."""

import json
import re
from collections import Counter
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[2]
INPUTS = Path(__file__).resolve().parent / "inputs"

NANOSECONDS = {"ns": 1, "µs": 1e3, "ms": 1e6, "s": 1e9}
TIME = r"([\d.]+) (ns|µs|ms|s)\b"

# A canvas keeps no text, so each notes what has been written on it since it was last cleared.
NOTE_PAINTED_TEXT = """
const { getContext } = HTMLCanvasElement.prototype, { fillText } = CanvasRenderingContext2D.prototype;
HTMLCanvasElement.prototype.getContext = function (kind) {
  this.painted = [];
  return getContext.call(this, kind, { willReadFrequently: true });
};
CanvasRenderingContext2D.prototype.fillText = function (text, x, y) {
  this.canvas.painted.push({ text, x, y });
  fillText.call(this, text, x, y);
};
"""

PIXELS_OF_A_LINE = """(canvas, y) => {
  const { painted } = canvas, { data } = canvas.getContext("2d").getImageData(0, y, canvas.width, 1);
  canvas.painted = painted;
  return [...data];
}"""


def times(text):
    """The times in a text, in nanoseconds."""
    return [float(number) * NANOSECONDS[unit] for number, unit in re.findall(TIME, text)]


class Reader:
    def __init__(self, page, path):
        self.page, self.path, self.complaints = page, path, []
        page.set_default_timeout(60_000)
        page.on("console", lambda message: self.complaints.append(message.text))
        page.on("pageerror", lambda error: self.complaints.append(error.stack))
        page.on("request", lambda request: request.url == path.as_uri() or self.complaints.append(request.url))
        page.add_init_script(NOTE_PAINTED_TEXT)
        page.goto(path.as_uri())
        self.canvas = page.locator("canvas").first
        self.tooltip = page.get_by_role("tooltip")
        self.settle()

    def settle(self):
        self.page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")

    @property
    def report(self):
        return json.loads(self.path.with_suffix(".json").read_text())

    def text(self, selector="main"):
        return self.page.locator(selector).inner_text()

    def rows(self, section):
        return self.page.locator(f"#{section} tbody tr").all_inner_texts()

    def painted(self):
        return self.canvas.evaluate("(canvas) => canvas.painted")

    def captions(self):
        return [it["text"] for it in self.painted()]

    def ticks(self):
        """The axis, as pairs of a pixel and a time."""
        return [(it["x"] - 4, times(it["text"])[0]) for it in self.painted() if it["y"] < 20]

    def row_y(self, name):
        return next(it["y"] for it in self.painted() if it["text"] == name and it["x"] < 30)

    def colors(self, row, below_middle=6):
        """How many pixels along a row have each colour, as `#rrggbb`. Those that are not opaque are left out."""
        data = self.canvas.evaluate(PIXELS_OF_A_LINE, self.row_y(row) + below_middle)
        pixels = (data[at : at + 4] for at in range(0, len(data), 4))
        return Counter(f"#{bytes(pixel[:3]).hex()}" for pixel in pixels if pixel[3] == 255)

    def key_color(self, name):
        """The colour that the timeline's key gives for a kind."""
        swatch = self.page.locator("#timeline .legend span", has_text=name).first.locator(".swatch")
        return re.search("#[0-9a-f]{6}", swatch.get_attribute("style")).group()

    def place(self, row, share):
        """The point of the window at a share of the timeline's width."""
        self.canvas.scroll_into_view_if_needed()
        box = self.canvas.bounding_box()
        return box["x"] + share * box["width"], box["y"] + self.row_y(row)

    def point(self, row, share):
        self.page.mouse.move(*self.place(row, share))
        return self.tooltip.inner_text()

    def press(self, *keys):
        self.canvas.focus()
        for key in keys:
            self.page.keyboard.press(key)

    def view(self):
        """The start and the end of what the timeline shows, once it is zoomed."""
        return times(self.text(".range"))[:2]
