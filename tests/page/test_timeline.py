"""The timeline under a pointer, a finger and the keys, and at every zoom."""

import re

import pytest
from reader import times


def test_a_long_loop_is_painted_as_the_wait_that_it_is(read, long_loop):
    reader = read(long_loop)
    colors = reader.colors("core 0")
    assert colors[reader.key_color("waiting for the host")] > 900
    assert colors[reader.key_color("compute")] == 0


def test_a_sum_of_blocks_tells_the_time_of_the_work(read, long_loop):
    reader = read(long_loop)
    readout = reader.point("host 0, thread 0", 0.5)
    assert re.match(r"\d+ blocks within", readout)
    stretch, *rest = times(readout)
    each = reader.report["trips"][0]["stages_ns"]["convert"] / 2
    total, blocks = re.search(r"layout conversion, (.*) in (\d+) blocks", readout).groups()
    assert times(total) == [pytest.approx(int(blocks) * each, rel=0.01)] and rest[0] < stretch / 2
    assert "summed up" in reader.text("#timeline")


def test_a_deep_zoom_has_exact_blocks_and_a_true_axis(read, long_loop):
    reader = read(long_loop)
    reader.page.mouse.click(*reader.place("to device", 0.98))
    reader.press("Enter")
    readout = reader.tooltip.inner_text()
    duration, start, end = times(readout)[:3]
    assert "ask_host" in readout and start > 0.9 * reader.report["step_ns"]
    assert end - start == pytest.approx(duration, rel=0.2)

    reader.press(*"+" * 6)
    (first, last), ticks = reader.view(), reader.ticks()
    assert len(ticks) > 2 and len({time for _, time in ticks}) == len(ticks)
    assert all(first <= time <= last for _, time in ticks) and last - first < duration


def test_the_keys_step_through_blocks_and_zoom_and_pan(read, bench):
    reader = read(bench)
    reader.page.get_by_role("button", name="Show all").first.focus()
    for key in ["Tab", "ArrowRight"]:
        reader.page.keyboard.press(key)
    first = reader.tooltip.inner_text()
    assert "core 0" in first and first.split("\n")[0] in reader.page.locator(".spoken").text_content()
    reader.press("ArrowRight")
    assert times(reader.tooltip.inner_text())[1] > times(first)[1]
    reader.press("ArrowLeft")
    assert reader.tooltip.inner_text() == first
    reader.press("ArrowDown")
    assert "core 0, to host" in reader.tooltip.inner_text()

    reader.press("Escape", "+", "+")
    start, end = reader.view()
    reader.press("Shift+ArrowRight")
    assert reader.view()[0] - start == pytest.approx((end - start) / 4, rel=0.4)
    reader.press("0")
    assert reader.view() == []


def test_a_drag_goes_on_beyond_the_canvas(read, bench):
    reader = read(bench)
    reader.press("+", "+")
    (x, y), mouse = reader.place("core 0", 0.8), reader.page.mouse
    mouse.move(x, y)
    mouse.down()
    mouse.move(x - 50, y - 250)
    halfway = reader.view()[0]
    mouse.move(x - 600, y - 250)
    assert reader.view()[0] > halfway


def test_fingers_tap_and_pinch(read, bench):
    reader = read(bench, width=600, has_touch=True)
    x, y = reader.place("core 0", 0.7)
    reader.page.touchscreen.tap(x, y)
    assert "waiting for the host" in reader.tooltip.inner_text()

    screen = reader.page.context.new_cdp_session(reader.page)
    for kind, apart in [("touchStart", 20), ("touchMove", 50), ("touchMove", 100)]:
        fingers = [{"x": x - apart, "y": y, "id": 0}, {"x": x + apart, "y": y, "id": 1}]
        screen.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})
    reader.settle()
    start, end = reader.view()
    assert end - start < reader.report["step_ns"] / 3


def test_the_readout_stays_beside_the_pointer_and_goes_with_it(read, script):
    reader = read(script)
    x, y = reader.place("core 3", 0.3)
    reader.page.mouse.move(x, y)
    box = reader.tooltip.bounding_box()
    assert "core 3" in reader.tooltip.inner_text()
    assert abs(box["x"] - x) < 20 and min(abs(box["y"] - y), abs(box["y"] + box["height"] - y)) < 20
    assert box["y"] + box["height"] <= 900
    reader.page.mouse.move(*reader.place("core 3", 0.14))
    assert reader.tooltip.is_hidden()


def test_queueing_is_on_the_timeline(read, bench):
    reader = read(bench)
    assert reader.colors("queueing", below_middle=0)[reader.key_color("queueing")] > 300
