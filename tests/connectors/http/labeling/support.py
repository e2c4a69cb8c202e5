import time

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from stream_alp.messages.proposals import AuditProposal
from stream_alp.messages.records import Answer, Event, ShadowPrediction, SubmittedExample

PHONE = {"viewport": {"width": 360, "height": 700}, "has_touch": True, "is_mobile": True}
MARKUP = '<img src="x" onerror="document.title=1"><b>bold</b> &amp;'


class OffsetClock:
    """The real clocks, moved forward by `offset` seconds."""

    sleep = staticmethod(time.sleep)
    offset = 0.0

    def time(self):
        return time.time() + self.offset

    def monotonic(self):
        return time.monotonic() + self.offset


def teach_texts(service, labels_by_text, teacher="ben", task="shop"):
    service.send_labels(
        [
            SubmittedExample(text, task, text, label=label, teacher=teacher)
            for text, label in labels_by_text.items()
        ]
    )


def answer_audits(service, labels, shadow_label=None):
    """Audit one "ham" prediction for each of `labels`, and answer with it. None is a skip."""
    position = service.read_state().comparison_position
    shadow = shadow_label and ShadowPrediction(shadow_label, position)
    events = [Event(f"audit{index}", "t", f"audit {index}") for index in range(len(labels))]
    result = service.step([AuditProposal(x, "ham", 0.9, 5.0, shadow=shadow) for x in events])
    ids = map(service.read_state().format_request_id, result.request_positions)
    pairs = zip(ids, labels, strict=True)
    service.send_labels([Answer(x, label, label is None, "ben") for x, label in pairs])


def expect_item(page, text):
    expect(page.locator("#content .item-text")).to_have_text(text)


def press_key(page, key, on_text):
    expect_item(page, on_text)
    page.keyboard.press(key)


def wait_until_saved(page):
    expect(page.locator("#save-status")).to_have_text("Saved")


def assert_accessible(page):
    """In both color schemes: no axe-core finding, no sideways scrolling and no small control."""
    for scheme, options in ("light", {}), ("dark", {"runOnly": ["color-contrast"]}):
        page.emulate_media(color_scheme=scheme)
        axe = Axe(axe_script="null") if page.evaluate("'axe' in window") else Axe()
        results = axe.run(page, options=options | {"resultTypes": ["violations"]})
        assert results.violations_count == 0, results.generate_report()
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
    controls = page.locator("button, input, select, summary, nav a, [role=option]")
    small_controls = controls.evaluate_all(
        """nodes => nodes
            .filter(x => x.checkVisibility() && Math.min(x.offsetWidth, x.offsetHeight) < 44)
            .map(x => x.outerHTML)"""
    )
    assert small_controls == []
