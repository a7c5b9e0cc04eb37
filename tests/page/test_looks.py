"""Narrow windows, the dark theme, and names that look like code."""

import json

import pytest
from reader import PROJECT

NARROWEST_NAME = """Math.min(...[...document.querySelectorAll("td:first-child, .box")].map((it) => it.clientWidth))"""
SMALLEST_TEXT = """Math.min(...[...document.querySelectorAll("main *")].map(
  (it) => parseFloat(getComputedStyle(it).fontSize) * (it.getScreenCTM?.().a ?? 1)))"""


@pytest.mark.parametrize("name", ["deadlock", "bench", "script", "sweep"])
def test_a_narrow_window_stays_readable(read, request, name):
    reader = read(request.getfixturevalue(name))
    for width in [768, 600, 390]:
        reader.page.set_viewport_size({"width": width, "height": 900})
        reader.settle()
        assert reader.page.evaluate("document.documentElement.scrollWidth") <= width
        assert reader.page.evaluate(NARROWEST_NAME) > 150
        assert reader.page.evaluate(SMALLEST_TEXT) >= 11


def test_a_change_of_theme_repaints_the_timeline(read, bench):
    reader = read(bench, color_scheme="light")
    light = reader.canvas.evaluate("(canvas) => canvas.toDataURL()")
    reader.page.emulate_media(color_scheme="dark")
    reader.settle()
    changed = reader.canvas.evaluate("(canvas) => canvas.toDataURL()")
    assert changed != light
    assert changed == read(bench, color_scheme="dark").canvas.evaluate("(canvas) => canvas.toDataURL()")
    assert reader.page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(18, 22, 31)"


@pytest.mark.parametrize("name", ["</script><img src=x onerror=console.log(1)><!--", "__proto__", "long" * 150])
@pytest.mark.parametrize("hangs", [False, True])
def test_names_stay_text(read, write_page, tmp_path, name, hangs):
    text = (PROJECT / "models/hand-wired/model.pbtxt").read_text()
    if hangs:
        text = text.replace('input: "square"', 'input: "square" input: "^answer"').replace(' input: "^ask"', "")
    model = tmp_path / "<b>model.pbtxt"
    model.write_text(text.replace('"scale', f'"{name}').replace('"times_ten"', json.dumps(f"{name}_work")))
    reader = read(write_page("run", model, status=3 if hangs else 0), width=600)
    assert name in reader.text("#partition") and "<b>model.pbtxt" in reader.text("header")
    assert name in reader.point("core 0", 0.95 if hangs else 0.7)
    assert reader.page.locator("img").count() == 0 and reader.page.locator("script").count() == 2
    assert reader.page.evaluate("document.documentElement.scrollWidth") <= 600
