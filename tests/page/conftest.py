"""Opens the pages that the installed `tpusim` writes in the Chromium that is on PATH."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright
from reader import INPUTS, PROJECT, Reader


@pytest.fixture(scope="session")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "these tests need Chromium on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture(scope="session")
def write_page(tmp_path_factory):
    """Runs a command in the project's folder, and gives its page. The JSON report lies beside it."""

    def write(command, *words, status=0) -> Path:
        page = tmp_path_factory.mktemp("page") / "page.html"
        files = ["--html", page, "--json", page.with_suffix(".json")]
        line = [sys.executable, "-m", "tpusim", command, *files, *words]
        done = subprocess.run(line, cwd=PROJECT, capture_output=True, text=True, timeout=300)
        assert done.returncode == status, done.stderr
        return page

    return write


@pytest.fixture
def read(browser):
    """Opens a page. Any test fails if its page logs anything, throws, or asks for anything but itself."""
    readers = []

    def open_page(path, width=1280, **context):
        readers.append(Reader(browser.new_page(viewport={"width": width, "height": 900}, **context), path))
        return readers[-1]

    yield open_page
    for reader in readers:
        reader.page.context.close()
    assert [complaint for reader in readers for complaint in reader.complaints] == []


@pytest.fixture(scope="session")
def broken(write_page):
    """The page of a case under `tests/cases/broken`."""

    def page_of(name):
        case = PROJECT / "tests/cases/broken" / name
        words = json.loads((case / "case.json").read_text())["command"]
        return write_page(*(case / word if (case / word).is_file() else word for word in words), status=3)

    return page_of


@pytest.fixture(scope="session")
def deadlock(broken):
    return broken("predicate-slot")


@pytest.fixture(scope="session")
def bench(write_page):
    return write_page("bench", "models/layer-statistics/separate", "--steps=20", "--host-latency=50us")


@pytest.fixture(scope="session")
def long_loop(write_page, tmp_path_factory):
    """It has more spans than a page keeps apart."""
    model = tmp_path_factory.mktemp("loop") / "loop.hlo"
    model.write_text((INPUTS / "loop.hlo").read_text().replace("TRIPS", "12000"))
    return write_page("run", model, "--timing-only")


@pytest.fixture(scope="session")
def script(write_page):
    return write_page("exec", "--timing-only", "--cores=4", INPUTS / "train.py")


@pytest.fixture(scope="session")
def sweep(write_page):
    axes = ["--sweep=chip=v4,v6e", "--sweep=host-latency=10us,20us,110us"]
    return write_page("bench", "models/mlp-host-step", "--steps=5", *axes)
