"""Launches the system's Chromium."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.waiting import DEFAULT_TIMEOUT_SECONDS

expect.set_options(timeout=1000 * DEFAULT_TIMEOUT_SECONDS)
_EXECUTABLE_NAMES = ("chromium", "chromium-browser", "google-chrome")
_DISABLED_FEATURES = (
    # Each window would render its address bar as web pages, which costs more than most tests.
    *("WebUIOmniboxPopup", "WebUIOmniboxAimPopup", "WebUIOmniboxFullPopup", "WebUIReloadButton"),
    *("InitialWebUI", "PreloadTopChromeWebUI", "SpareRendererForSitePerProcess"),
    # This list replaces Playwright's, which prevents background requests and delayed input.
    *("AimEnabled", "LensOverlay", "MediaRouter", "NetworkTimeServiceQuerying"),
    *("OptimizationHints", "PreconnectToSearch", "PaintHolding", "HttpsUpgrades"),
    *("AvoidUnnecessaryBeforeUnloadCheckSync", "DestroyProfileOnBrowserClose"),
)


@contextmanager
def launch_chromium():
    path = next(filter(None, map(shutil.which, _EXECUTABLE_NAMES)), None)
    if path is None:
        abort_test = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        abort_test("needs Chromium on PATH")
    with sync_playwright() as playwright:
        flag = f"--disable-features={','.join(_DISABLED_FEATURES)}"
        yield playwright.chromium.launch(executable_path=path, args=[flag])
