import json
import subprocess
import threading
from itertools import islice

import httpx2
import pytest
from msgspec import Raw
from playwright.sync_api import expect

from stream_alp.errors import StreamAlpError
from stream_alp.messages.commands import Configure, Erase
from stream_alp.messages.records import Event
from stream_alp.synthetic import messages
from stream_alp_connectors.http.auth import Authenticator
from tests.connectors.cli.support import COMMAND
from tests.connectors.http.labeling.support import (
    MARKUP,
    PHONE,
    assert_accessible,
    expect_item,
    press_key,
    wait_until_saved,
)
from tests.connectors.http.support import TOKENS, create_authenticator, open_console, serve_page
from tests.connectors.teacher.support import generate_texts, get_votes, open_requests

SHIFT_CLOCK = "seconds => { const now = Date.now; Date.now = () => now() + 1000 * seconds }"
MANY_CLASSES = ["cash_withdrawal", "pending_cash", "card_arrival", "Über_weisung", "57"]


def get_boxes(page, selector="#classes button, #answer-column .actions button"):
    return [x.bounding_box() for x in page.locator(selector).all()]


def fail_to_send(labels):
    raise StreamAlpError("the broker is down")


def test_history_goes_back_and_forward_and_changes_only_what_is_answered(service, url, open_page):
    open_requests(service, "a", "b", "c", "d")
    page = open_page(url)
    expect(page.locator("#classes")).to_contain_text("Unwanted <b>mail</b>")
    expect(page.locator("#open-count")).to_have_text("4")
    press_key(page, "1", on_text="a")
    press_key(page, "2", on_text="b")
    expect(page.locator("#last-answer")).to_have_text("Last answerspamb")
    press_key(page, "s", on_text="c")
    wait_until_saved(page)
    expect(page.locator("#labeled-count")).to_have_text("2")
    assert get_votes(service) == {"a": {"ana": "ham"}, "b": {"ana": "spam"}, "c": {"ana": None}}

    for key in ("u", "ArrowLeft", "Control+z"):
        page.keyboard.press(key)
    expect(page.locator("#last-answer")).to_contain_text("Your answerham")
    press_key(page, "2", on_text="a")
    press_key(page, "s", on_text="b")
    press_key(page, "ArrowRight", on_text="b")
    press_key(page, "End", on_text="c")
    expect_item(page, "d")
    wait_until_saved(page)
    assert get_votes(service) == {"a": {"ana": "spam"}, "b": {"ana": "spam"}, "c": {"ana": None}}

    page.dblclick("#back")
    expect_item(page, "b")
    assert_accessible(page)
    page.click("#withdraw")
    wait_until_saved(page)
    assert get_votes(service)["b"] == {"ana": None}


def test_one_gesture_answers_one_item(service, url, open_page):
    open_requests(service, *"abcdefg")
    page = open_page(url, has_touch=True)
    ham, spam = (page.locator("#classes button").nth(index) for index in range(2))
    expect_item(page, "a")
    ham.dblclick()
    expect_item(page, "b")
    # A double tap, which has no click count on some devices.
    spam.evaluate("button => { button.click(); button.click() }")
    expect_item(page, "c")
    ham.focus()
    for key, next_text in ("Enter", "d"), ("2", "e"):
        for _ in range(3):
            page.keyboard.down(key)
            page.wait_for_timeout(300)
        page.keyboard.up(key)
        expect_item(page, next_text)
    page.keyboard.type("cash")
    wait_until_saved(page)
    labels = {text: votes["ana"] for text, votes in get_votes(service).items()}
    assert labels == {"a": "ham", "b": "spam", "c": "ham", "d": "spam"}


@pytest.mark.parametrize(("class_count", "device"), [(77, PHONE), (1000, {})])
def test_class_is_found_by_name_or_guidance(service, url, open_page, class_count, device):
    classes = [*(f"topic_{x}" for x in range(class_count - len(MANY_CLASSES))), *MANY_CLASSES]
    changes = {"classes": classes, "guidance": {"card_arrival": "Lost in the post"}}
    service.submit_command(Configure("classes", changes))
    open_requests(service, *"abcdefg")
    page = open_page(url, **device)
    expect_item(page, "a")
    matches = page.locator("#class-finder [role=option]")
    expect(matches).to_have_count(class_count)
    matches.last.scroll_into_view_if_needed()
    expect(page.locator("#content")).to_be_in_viewport(ratio=1)

    page.keyboard.type("cash")
    expect(matches).to_have_text(["cash_withdrawal", "pending_cash"])
    assert_accessible(page)
    for key in ("ArrowDown", "Enter", "Enter"):
        page.keyboard.press(key)
    for text, query in ("b", "cash"), ("c", "the POST"), ("d", "uber w"), ("e", "57"):
        expect_item(page, text)
        page.keyboard.type(query)
        page.keyboard.press("Enter")
    page.keyboard.type("no such class\n")
    expect(page.locator("#class-finder")).to_contain_text("No class matches")
    page.keyboard.press("Escape")
    recent = ["pending_cash", "card_arrival", "Über_weisung", "57"]
    expect(page.locator(".recent [role=option]")).to_have_text(recent)
    matches.nth(1).dblclick()
    expect(page.locator(".recent [role=option]")).to_have_text(recent)
    press_key(page, "Alt+s", on_text="g")
    wait_until_saved(page)
    labels = [votes["ana"] for votes in get_votes(service).values()]
    assert labels == ["pending_cash", *recent, "card_arrival", None]


def test_change_of_classes_must_be_acknowledged(service, url, open_page):
    open_requests(service, "a")
    page = open_page(url)
    expect_item(page, "a")
    service.submit_command(Configure("reorder", {"classes": ["spam", "ham"]}))
    expect(page.locator("#label-alert")).to_contain_text("The classes have changed")
    for key in ("2", "Enter", "1"):
        page.keyboard.press(key)
    wait_until_saved(page)
    assert get_votes(service) == {"a": {"ana": "spam"}}


def test_each_item_offers_the_classes_of_its_group(service, url, open_page):
    changes = {"groups": {"desk": ["desk"]}, "group_classes": {"desk": ["bug", "bill", "other"]}}
    service.submit_command(Configure("groups", changes))
    open_requests(service, "a", Event("b", "desk", "b"))
    page = open_page(url)
    press_key(page, "2", on_text="a")
    expect(page.locator("#classes bdi")).to_have_text(["bug", "bill", "other"])
    expect(page.locator("#notes")).to_be_hidden()
    press_key(page, "2", on_text="b")
    wait_until_saved(page)
    assert get_votes(service) == {"a": {"ana": "spam"}, "b": {"ana": "bill"}}
    service.submit_command(Erase("erase", "desk"))
    expect(page.locator("#last-answer")).not_to_contain_text("bill")


def test_next_request_is_shown_before_the_answer_is_durable(service, console, url, open_page):
    open_requests(service, "a", "b", "c")
    written, client = threading.Event(), console.shared.client
    client.on_labels = lambda labels: written.wait(60) and client.inner.send_labels(labels)
    page = open_page(url)
    press_key(page, "1", on_text="a")
    press_key(page, "2", on_text="b")
    expect_item(page, "c")
    expect(page.locator("#save-status")).to_have_text("Saving…")
    expect(page.locator("#labeled-count")).to_have_text("0")
    written.set()
    wait_until_saved(page)
    assert list(get_votes(service)) == ["a", "b"]


def test_answers_survive_an_outage_a_reload_and_a_replaced_token(service, open_page):
    open_requests(service, "a", "b", "c")
    with open_console(service) as console, serve_page(console, create_authenticator()) as url:
        console.shared.client.on_labels = fail_to_send
        page = open_page(f"{url}#token={TOKENS['ana']}")
        press_key(page, "1", on_text="a")
        press_key(page, "2", on_text="b")
        page.reload()
        expect(page.locator("#label-alert")).to_contain_text("the broker is down")
        expect(page.locator("#save-status")).to_have_text("2 not saved yet")
    authenticator = create_authenticator(ana="new-token-0123456789")
    with (
        open_console(service, answer_window_seconds=1) as console,
        serve_page(console, authenticator, httpx2.URL(url).port),
    ):
        expect(page.locator("#sign-in")).to_contain_text("2 unsaved answers by ana")
        page.fill("#identity", TOKENS["ben"] + "\n")
        page.keyboard.press("Enter")
        expect(page.locator("#account")).to_have_text("ben")
        expect_item(page, "a")
        assert get_votes(service) == {}
        page.goto(f"{url}#token=new-token-0123456789")
        expect(page.locator("#labeled-count")).to_have_text("2")
    assert get_votes(service) == {"a": {"ana": "ham"}, "b": {"ana": "spam"}}


def test_outage_moves_no_control_even_without_storage(service, url, open_page):
    open_requests(service, *generate_texts(9))
    block_storage = "Storage.prototype.setItem = () => { throw new Error('blocked') }"
    page = open_page(url, block_storage, **PHONE)
    expect_item(page, "message 0")
    boxes = get_boxes(page)
    page.context.set_offline(True)
    page.keyboard.type("1111")
    expect(page.locator("#label-alert")).to_contain_text("Keep this page open")
    expect(page.locator("#empty")).to_contain_text("The next item cannot be loaded")
    assert get_boxes(page) == boxes
    assert_accessible(page)
    page.context.set_offline(False)
    wait_until_saved(page)
    assert len(get_votes(service)) == 4


def test_lapsed_item_cannot_be_answered(service, clock, token_url, open_page):
    open_requests(service, "a")
    ana = open_page(token_url + TOKENS["ana"])
    expect_item(ana, "a")
    ana.context.set_offline(True)
    expect(ana.locator("#label-alert")).to_contain_text("cannot be reached")
    ben = open_page(token_url + TOKENS["ben"])
    expect(ben.locator("#empty")).to_contain_text("Other labellers have every waiting item")
    clock.offset += 61
    ana.evaluate(SHIFT_CLOCK, 61)
    ana.keyboard.press("1")
    expect(ana.locator("#label-alert")).to_contain_text("someone else may have this item")
    expect_item(ben, "a")
    ben.keyboard.press("2")
    wait_until_saved(ben)
    ben.close()

    open_requests(service, "b")
    ana.context.set_offline(False)
    expect(ana.locator("#label-alert")).to_contain_text("was answered elsewhere")
    for key in ("2", "Enter", "1"):
        press_key(ana, key, on_text="b")
    wait_until_saved(ana)
    assert get_votes(service) == {"a": {"ben": "spam"}, "b": {"ana": "ham"}}


def test_idle_tab_pauses_and_resumes(service, url, open_page):
    open_requests(service, "a")
    page = open_page(url)
    expect_item(page, "a")
    page.evaluate(SHIFT_CLOCK, 360)
    expect(page.locator("#label-alert")).to_contain_text("Paused")
    page.keyboard.press("1")
    expect(page.locator("#label-alert")).to_be_hidden()
    expect_item(page, "a")
    assert get_votes(service) == {}


def test_sign_in_explains_errors_and_an_old_link_keeps_a_good_token(token_url, open_page):
    page = open_page(token_url + "wrong", **PHONE)
    expect(page.locator("#identity-error")).to_contain_text("not known")
    expect(page.locator("#identity")).to_have_attribute("aria-invalid", "true")
    assert_accessible(page)
    page.keyboard.type(TOKENS["ana"] + "\n")
    expect(page.locator("#account")).to_have_text("ana")
    page.goto(token_url + "revoked-0123456789")
    expect(page.locator("#page-alert")).to_contain_text("You are signed in as ana")
    assert "#" not in page.url
    page.goto(page.url + "#search")
    expect(page.locator("#page-alert")).to_contain_text("for owners")
    expect(page.locator("#to-search")).to_be_hidden()
    page.click("#account")
    expect(page.locator("#sign-in")).to_be_visible()


def test_blank_and_authoritative_names_are_refused(service, console, open_page):
    open_requests(service, "a")
    with serve_page(console, Authenticator()) as url:
        page = open_page(url)
        for name, message in (" ", "Enter your name"), ("(correction)", "needs a token"):
            page.fill("#identity", name)
            page.keyboard.press("Enter")
            expect(page.locator("#identity-error")).to_contain_text(message)
        page.keyboard.type("Björn 李\n")
        press_key(page, "1", on_text="a")
        wait_until_saved(page)
    assert get_votes(service) == {"a": {"Björn 李": "ham"}}


def test_markup_stays_text_and_content_fits_a_phone(service, url, open_page):
    service.submit_command(Configure("classes", {"classes": [MARKUP, "x" * 200], "guidance": {}}))
    features = {MARKUP: MARKUP} | {f"feature {n}": 12345.678901234 + n for n in range(299)}
    open_requests(
        service,
        Event(1, MARKUP * 5, "\n" * 50 + MARKUP),
        Event(2, "t", None, Raw(json.dumps(features).encode())),
        "مرحبا، أين طلبي؟",
        "x" * 5_000 + " long" * 5_000,
    )
    page = open_page(url, **PHONE)
    expect_item(page, MARKUP)
    assert page.text_content("#content") == MARKUP
    expect(page.locator("#classes bdi").first).to_have_text(MARKUP)
    assert_accessible(page)
    page.tap("#classes button")
    expect(page.locator("#content dd").first).to_have_text(MARKUP)
    assert page.locator("#content dd").nth(1).bounding_box()["height"] < 30
    assert page.locator("main img").count() == 0
    page.tap(".show-more")
    expect(page.locator("#content dd")).to_have_count(300)
    page.keyboard.press("s")
    expect(page.locator("#content .item-text")).to_have_css("direction", "rtl")
    page.keyboard.press("s")
    expect(page.locator("#content")).to_contain_text("long")
    offsets = [0]
    for key in ("Space", "PageDown"):
        page.keyboard.press(key)
        offsets.append(page.locator("#content").evaluate("node => node.scrollTop"))
    assert offsets[0] < offsets[1] < offsets[2]
    expect(page.locator("#skip")).to_be_in_viewport(ratio=1)


def test_answers_improve_the_demo(open_page):
    true_labels = {
        (m.task, m.text.partition(" Ref")[0]): m.label for m in islice(messages(), 60_000)
    }
    command = [*COMMAND, "label", "--demo", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as demo:
        try:
            page = open_page(demo.stdout.readline().strip())
            expect(page.locator("#demo-detail")).to_contain_text("generated")
            accuracy = page.locator("#demo-accuracy")
            assert float(accuracy.inner_text()[:-1]) < 70
            for _ in range(200):
                expect(page.locator("#request")).to_be_visible()
                text = page.inner_text("#content").partition(" Ref")[0]
                label = true_labels.get((page.inner_text("#task"), text))
                page.keyboard.press({"ham": "1", "spam": "2", None: "s"}[label])
                if float(accuracy.inner_text()[:-1]) >= 80:
                    break
            else:
                pytest.fail(f"accuracy after 200 answers is only {accuracy.inner_text()}")
        finally:
            demo.terminate()
    assert demo.returncode == 0
