"""Tests Label Studio's own page in Chromium. Only the `real` module runs this file."""

import os

from playwright.sync_api import expect

from stream_alp_connectors.label_studio.bridge import Bridge
from tests.connectors.http.browser import launch_chromium
from tests.connectors.label_studio.real import PASSWORD, URL_VARIABLE, USER
from tests.connectors.teacher.support import create_test_service, get_votes, open_requests
from tests.waiting import wait_until

CLASSES = ("<b>bold</b> & co", "$text", "under $5")
TEXT = "<i>hello</i> $task"


def test_classes_and_text_are_shown_as_text_and_a_click_is_learned(tmp_path, client, annotator):
    base_url = os.environ[URL_VARIABLE]
    with create_test_service(tmp_path, classes=CLASSES) as service, launch_chromium() as browser:
        open_requests(service, TEXT)
        bridge = Bridge(service, client)
        bridge.sync()
        [task] = annotator.list_tasks(bridge.project_id)
        page = browser.new_page()
        page.route(lambda url: not url.startswith(f"{base_url}/"), lambda route: route.abort())
        page.goto(f"{base_url}/user/login/")
        page.fill("#email", USER)
        page.fill("#password", PASSWORD)
        with page.expect_navigation():
            page.keyboard.press("Enter")
        page.goto(f"{base_url}/projects/{bridge.project_id}/data?task={task['id']}")
        expect(page.locator(".lsf-htx-richtext")).to_have_text(TEXT)
        choices = page.locator(".lsf-choice")
        expect(choices).to_have_count(len(CLASSES))
        for displayed, name in zip(choices.all_inner_texts(), CLASSES, strict=True):
            assert displayed.replace("\u2060", "").startswith(name)
        choices.nth(1).locator("input").click()
        page.get_by_role("button", name="submit").first.click()
        wait_until(lambda: bridge.sync() == (0, 1), "one answer", 30)
        assert get_votes(service) == {TEXT: {"label-studio-1": "$text"}}
