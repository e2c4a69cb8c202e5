import re

import pytest
from playwright.sync_api import expect

from stream_alp.messages.commands import Configure
from stream_alp.messages.records import SubmittedExample
from stream_alp_connectors.location import KafkaLocation
from tests.connectors.http.labeling.support import (
    MARKUP,
    PHONE,
    answer_audits,
    assert_accessible,
    teach_texts,
    wait_until_saved,
)
from tests.connectors.http.support import (
    OWNER_TOKEN,
    TOKENS,
    create_authenticator,
    open_console,
    serve_page,
)
from tests.connectors.teacher.support import get_votes, open_requests, run_kafka_service
from tests.waiting import wait_until


@pytest.fixture
def open_view(token_url, open_page):
    def open_as_owner(view, **options):
        page = open_page(token_url + OWNER_TOKEN, **options)
        page.locator(f"#to-{view}").press("Enter")
        return page

    return open_as_owner


def press_button(scope, name):
    scope.get_by_role("button", name=name).first.press("Enter")


def get_labels(service):
    return {x.event.text: x.label for x in service.read_state().item_store.iter_items()}


def test_label_is_found_corrected_and_erased_by_keyboard(service, open_view):
    teach_texts(service, {f"hello {n}": "ham" for n in range(60)})
    teach_texts(service, {"win a prize": "ham", MARKUP: "spam"}, "ana", task="clinic")
    page = open_view("search")
    cards, pager = page.locator("#search .item-card"), page.locator("#search .pager")
    expect(pager).to_contain_text("1 to 25 of 62")
    expect(cards.first).to_contain_text(MARKUP)
    assert page.locator("main img").count() == 0
    press_button(pager, "Last page")
    expect(cards).to_have_count(12)
    for field, value, count in ("task", "clin", 2), ("teacher", "ana", 2), ("text", "HELLO 42", 1):
        page.fill(f"#search [name={field}]", value)
        expect(cards).to_have_count(count)
        page.locator("#search form").evaluate("form => form.reset()")
        expect(cards).to_have_count(25)
    page.fill("#search [name=until]", "2020-01-01T00:00")
    expect(page.locator("#search")).to_contain_text("Nothing matches")
    page.fill("#search [name=until]", "")
    page.select_option("#search [name=label]", "ham")
    page.fill("#search [name=text]", "prize")
    expect(cards).to_have_text([re.compile("ana said ham")])
    assert_accessible(page)

    press_button(cards, "Correct")
    expect(page.locator("#correct-dialog input")).to_be_focused()
    page.keyboard.type("unwanted")
    assert_accessible(page)
    page.keyboard.press("Enter")
    expect(cards.first).to_contain_text("(correction) said spam")
    assert get_labels(service)["win a prize"] == "spam"

    press_button(cards, "Erase")
    expect(page.locator("#erase-detail")).to_contain_text("erases 1 stored event")
    assert_accessible(page)
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(cards.first).to_contain_text("Erased")
    assert "win a prize" not in get_labels(service)
    assert all(b"win a prize" not in x.read_bytes() for x in service.state_directory.iterdir())


def test_review_list_and_prediction_on_a_phone(service, open_view):
    labels = {f"meeting notes {n}": "ham" for n in range(40)}
    labels |= {f"win a prize {n}": "spam" for n in range(40)}
    labels |= {"win a prize 7": "ham", "meeting notes 9": "spam"}
    teach_texts(service, dict(sorted(labels.items(), key=lambda pair: int(pair[0].split()[-1]))))
    page = open_view("label", **PHONE)

    def report_stale_progress(route):
        """The assessment ends between this response and the request for the list."""
        wait_until(lambda: not route.fetch().json()["is_running"])
        route.fulfill(json={"is_running": True, "label_count": 80, "unassessed_count": 80})

    page.route("**/api/owner/review-progress", report_stale_progress, times=1)
    page.tap("#to-review")
    cards = page.locator("#review .item-card")
    expect(page.locator("#review-progress")).to_have_text("Checked 80 of 80 labels.")
    expect(cards).to_have_count(2)
    assert_accessible(page)
    for text, button in ("prize 7", "Change to spam"), ("notes 9", "Keep spam"):
        press_button(card := cards.filter(has_text=text), button)
        expect(card).to_contain_text("Saved")
    assert get_labels(service) == labels | {"win a prize 7": "spam"}
    press_button(page, "Refresh")
    expect(page.locator("#review")).to_contain_text("No label looks wrong")

    position = service.read_state().position
    page.tap("#to-predict")
    page.fill("#predict [name=text]", "you win <b>a prize")
    expect(page.locator("#predict-status")).to_contain_text("spam with probability")
    expect(page.locator("#prediction tr", has_text="prize")).to_contain_text("+")
    assert "undefined" not in page.inner_text("#prediction")
    assert_accessible(page)
    page.fill("#predict [name=features]", "[1]")
    expect(page.locator("#predict-status")).to_contain_text("must be a JSON object")
    assert service.read_state().position == position


def test_overview_charts_the_audits_and_lists_every_task(service, open_view):
    changes = {"audit": 0.5, "labels_per_hour": 1000, "shadow": {"metric": "balanced"}}
    service.submit_command(Configure("shadow", changes))
    answer_audits(service, ["ham"] * 30 + ["spam"] * 10, shadow_label="spam")
    tasks = [MARKUP, *(f"shop-{n}" for n in range(1999))]
    service.send_labels([SubmittedExample(1, x, "text", label="ham") for x in tasks])
    page = open_view("overview", **PHONE)
    expect(page.locator("#spend .metric")).to_have_text("40 of 1,000")
    expect(page.locator("#accuracy .metric")).to_have_text("75.0%")
    expect(page.locator("#shadow")).to_contain_text("The shadow is worse")
    expect(page.locator("#charts .interval")).to_have_count(1)
    expect(page.locator("#matrix tbody td")).to_have_text(["100%", "·", "150", "100%", "·", "50"])
    table = page.locator("#task-table")
    expect(table).to_contain_text("1 to 25 of 2,001")
    expect(table).to_contain_text(MARKUP)
    page.locator("#charts summary").first.tap()
    expect(page.locator("#charts details").first).to_contain_text("75.0% (")
    assert_accessible(page)
    press_button(table, "Last page")
    expect(table.locator("tbody tr")).to_have_count(1)

    page.locator("#accuracy .metric").select_text()
    open_requests(service, "open")
    page.locator("#to-overview").evaluate("() => dispatchEvent(new Event('hashchange'))")
    expect(page.locator("#spend .metric")).to_have_text("41 of 1,000")
    assert page.evaluate("getSelection().toString()").strip() == "75.0%"
    expect(page.locator("#charts details").first).to_have_attribute("open", "")

    table.locator("input").fill("SHOP-1998")
    table.get_by_role("link", name="shop-1998").tap()
    expect(page.locator("#search .item-card")).to_have_text([re.compile("shop-1998")])


def test_overview_says_what_to_do_next_and_reports_low_coverage(service, url, open_page):
    service.submit_command(Configure("audit", {"audit": 0.5}))
    page = open_page(f"{url}#overview")
    expect(page.locator("#next-step")).to_contain_text("stream-alp run")
    assert_accessible(page)
    answer_audits(service, ["ham"] * 20 + [None] * 10)
    expect(page.locator("#accuracy .metric")).to_have_text(re.compile(r"4\d\.\d% to 100"))
    expect(page.locator("#accuracy")).to_contain_text("Low coverage")
    expect(page.locator("#labels")).to_contain_text("abstain")
    expect(page.locator("#next-step")).to_be_hidden()


@pytest.mark.broker
def test_console_on_kafka(broker, app, clock, open_page):
    with (
        run_kafka_service(broker, app) as (service, kafka_config),
        open_console(KafkaLocation(kafka_config), clock=clock) as console,
        serve_page(console, create_authenticator()) as url,
    ):
        page, seen = open_page(f"{url}#token={TOKENS['ana']}"), []
        clock.offset += 15
        for _ in range(10):
            expect(page.locator("#request")).to_be_visible()
            seen.append(page.inner_text("#content"))
            page.keyboard.press("1")
        page.keyboard.type("u2")
        wait_until_saved(page)
        expect(page.locator("#empty")).to_contain_text("budget is spent")
        expected = {text: {"ana": "ham"} for text in seen} | {seen[-1]: {"ana": "spam"}}
        assert len(expected) == 10
        wait_until(
            lambda: get_votes(service) == expected and service.read_state().labeled_count == 10
        )

        page.goto(f"{url}#token={OWNER_TOKEN}")
        page.click("#to-search")
        cards = page.locator("#search .item-card")
        expect(cards).to_have_count(10)
        press_button(card := cards.filter(has_text=seen[0]), "Correct")
        page.locator("#correct-dialog").get_by_role("option", name="spam").click()
        expect(card).to_contain_text("Saved")
        wait_until(lambda: get_labels(service)[seen[0]] == "spam")
        press_button(cards.filter(has_text=seen[1]), "Erase")
        page.click("#erase-confirm")
        expect(page.locator("#search")).to_contain_text("Erased. Copies may remain in")
        assert seen[1] not in get_votes(service)
        page.click("#to-review")
        expect(page.locator("#review-progress")).to_have_text("Checked 9 of 9 labels.")
        page.click("#to-predict")
        page.fill("#predict [name=text]", seen[2])
        expect(page.locator("#predict-status")).to_contain_text("with probability")
        page.click("#to-overview")
        expect(page.locator("#labels .metric")).to_have_text("9")
