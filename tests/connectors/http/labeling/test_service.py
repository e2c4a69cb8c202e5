import random

import pytest
from msgspec import Raw, to_builtins

from stream_alp.messages.commands import Configure, Erase, Retract
from stream_alp.messages.proposals import AuditProposal
from stream_alp.messages.records import Event
from stream_alp_connectors.http.labeling.config import ConsoleConfig
from stream_alp_connectors.http.labeling.leases import (
    MAX_LEASED_REQUESTS,
    MAX_RESTART_SECONDS,
    GracePeriod,
    LeaseTable,
)
from stream_alp_connectors.http.labeling.schemas import PageAnswer, SyncRequest
from tests.connectors.http.support import open_console
from tests.connectors.teacher.support import generate_texts, get_votes, open_requests

TTL_SECONDS = ConsoleConfig.lease_ttl_seconds


def sync_client(console, teacher="ana", answers=None, sequence=0, **fields):
    page_answers = [PageAnswer(*pair, sequence) for pair in (answers or {}).items()]
    sync = SyncRequest(client_id=teacher, answers=page_answers, **fields)
    return console.labeling.sync_client(teacher, sync)


def get_new_texts(response):
    return [view.text for view in response.new_requests]


@pytest.mark.parametrize("seed", range(10))
def test_live_leases_are_disjoint_and_no_client_starves(seed):
    rng, leases, now = random.Random(seed), LeaseTable(TTL_SECONDS), 0.0
    available, leased, renewal_times = [], {}, {}
    for position in range(500):
        now += rng.expovariate(1 / 8)
        if rng.random() < 0.5:
            available.append(position)
        client_id = rng.choice("abcde")
        claimed = leased.get(client_id, [])
        if claimed and rng.random() < 0.6 and claimed[0] in available:
            available.remove(claimed[0])
        leased[client_id] = leases.renew(client_id, claimed, available, now)
        renewal_times[client_id] = now
        positions = [
            n for x, lease in leased.items() if now - renewal_times[x] < TTL_SECONDS for n in lease
        ]
        assert len(positions) == len(set(positions))
        assert len(leased[client_id]) <= MAX_LEASED_REQUESTS
        assert set(leased[client_id]) <= set(available)
        assert leased[client_id] or set(available) <= set(positions)


def test_prefetch_leaves_a_request_for_a_client_with_none():
    leases = LeaseTable(TTL_SECONDS)
    assert leases.renew("idle", [], [], now=0) == []
    assert leases.renew("quick", [], [1, 2], now=1) == [1]
    assert leases.renew("idle", [], [1, 2], now=2) == [2]


def test_lease_ends_on_expiry_or_close(service, console, clock):
    [request_id] = open_requests(service, "only")
    assert get_new_texts(sync_client(console, "ana")) == ["only"]
    assert get_new_texts(sync_client(console, "ben")) == []
    clock.offset += TTL_SECONDS + 1
    assert get_new_texts(sync_client(console, "ben")) == ["only"]
    response = sync_client(console, "ana", leased_ids=[request_id])
    assert response.revocations == {request_id: "went to another labeller"}
    sync_client(console, "ben", is_closing=True)
    assert sync_client(console, "ana", leased_ids=[request_id]).revocations == {}


def test_restart_leases_no_request_to_a_second_client(service, clock):
    answered_id, held_id, _ = open_requests(service, "answered", "held", "abandoned")
    with open_console(service, clock=clock) as console:
        assert len(sync_client(console, "ana").new_requests) == 3
    with open_console(service, clock=clock, answer_window_seconds=30) as console:
        assert sync_client(console, "ben").idle_notice.title == "The server has just started"
        open_requests(service, "new")
        assert get_new_texts(sync_client(console, "ben")) == ["new"]
        # The journal may lack an answer that the previous server acknowledged.
        response = sync_client(console, "ana", leased_ids=[held_id], answered_ids=[answered_id])
        assert (response.revocations, response.new_requests) == ({}, [])
        clock.offset += 30
        assert get_new_texts(sync_client(console, "ben")) == ["abandoned", "new"]


def test_grace_period_is_skipped_only_if_the_marker_shows_no_recent_lease(tmp_path, clock):
    config, marker = ConsoleConfig(clock=clock), tmp_path / "marker"
    assert GracePeriod(1, None, config).remaining_seconds > 0
    first = GracePeriod(1, marker, config)
    assert first.remaining_seconds == 0
    first.record_lease()
    assert GracePeriod(1, marker, config).remaining_seconds > 0
    clock.offset += MAX_RESTART_SECONDS + 1
    assert GracePeriod(1, marker, config).remaining_seconds == 0


def test_late_answer_is_saved_and_both_labelers_are_told(service, console, clock):
    [request_id] = open_requests(service, "a")
    sync_client(console, "ana")
    clock.offset += TTL_SECONDS + 1
    sync_client(console, "ben")
    assert sync_client(console, "ana", {request_id: "ham"}).duplicate_ids == []
    response = sync_client(console, "ben", leased_ids=[request_id])
    assert response.revocations == {request_id: "was answered elsewhere"}
    assert sync_client(console, "ben", {request_id: "spam"}).duplicate_ids == [request_id]
    assert get_votes(service) == {"a": {"ana": "ham", "ben": "spam"}}


def test_delayed_retry_does_not_undo_a_correction(service, console):
    [request_id] = open_requests(service, "a")
    sync_client(console, answers={request_id: "spam"}, sequence=2)
    assert sync_client(console, answers={request_id: "ham"}, sequence=1).rejections == {}
    assert get_votes(service) == {"a": {"ana": "spam"}}


def test_answered_request_is_not_leased_while_the_journal_lags(service, console, clock):
    first, _ = open_requests(service, "first", "second")
    console.shared.client.on_labels = lambda labels: None
    response = sync_client(console, answers={first: "ham"})
    assert get_new_texts(response) == ["second"]
    assert (response.open_count, response.labeled_count, response.warning) == (1, 1, None)
    clock.offset += 1000
    response = sync_client(console, "ben")
    assert get_new_texts(response) == ["second"]
    assert "stream-alp run" in response.warning
    service.send_labels(console.shared.client.sent_labels)
    assert sync_client(console).warning is None


def test_addressed_request_is_limited_to_its_teacher(service, console):
    service.submit_command(Configure("teachers", {"teachers": {"ana": {}, "ben": {}}}))
    [addressed_id] = open_requests(service, "hers", teacher="ana")
    response = sync_client(console, "ben", {addressed_id: "ham"}, answered_ids=[addressed_id])
    assert (response.new_requests, response.open_count) == ([], 0)
    assert response.rejections == {addressed_id: "its request is for another teacher"}
    assert get_votes(service) == {}
    assert "zoe is not" in sync_client(console, "zoe").warning
    assert get_new_texts(sync_client(console, "ana")) == ["hers"]


def test_invalid_answers_are_rejected_and_valid_ones_are_kept(service, console):
    valid_id, invalid_id = open_requests(service, "good", "odd")
    [erased_id] = open_requests(service, "erased", task="gone")
    service.submit_command(Erase("erase", "gone"))
    answers = {invalid_id: "banana", erased_id: "ham", "": None, valid_id: "ham"}
    response = sync_client(console, answers=answers, answered_ids=list(answers))
    assert response.rejections.keys() == {invalid_id, erased_id, ""}
    assert get_votes(service) == {"good": {"ana": "ham"}}
    assert get_new_texts(response) == ["odd"]


def test_labeled_count_tracks_corrections_skips_and_retractions(service, console):
    a, b, c = open_requests(service, *generate_texts(3))
    assert sync_client(console, answers={a: "ham", b: "ham", c: None}).labeled_count == 2
    assert sync_client(console, answers={a: "spam", b: None}).labeled_count == 1
    assert sync_client(console, "ben").labeled_count == 0
    service.submit_command(Retract("retract", "ana"))
    assert sync_client(console).labeled_count == 0


def test_idle_notice_names_the_cause(service, console):
    assert sync_client(console).idle_notice.title == "No events have arrived yet"
    [request_id] = open_requests(service, "a")
    assert "Nothing to label" in sync_client(console, answers={request_id: "ham"}).idle_notice.title
    for budget, expected in (1, "budget is spent"), (0, "paused"):
        service.submit_command(Configure(expected, {"labels_per_hour": budget}))
        assert expected in sync_client(console).idle_notice.title


def test_audit_is_indistinguishable_from_other_requests(service, console):
    service.submit_command(Configure("audit", {"audit": 0.5}))
    service.step([AuditProposal(Event(1, "shop", "audited"), "spam", 0.99, 10.0)])
    open_requests(service, "unsure")
    requests = service.read_state().request_log.iter_requests()
    assert [request.reason for request in requests] == ["audit", "unsure"]
    audit, other = to_builtins(sync_client(console).new_requests)
    assert audit | {"request_id": "", "text": ""} == other | {"request_id": "", "text": ""}


def test_class_types_and_large_integers_are_preserved(service, console):
    guidance = {"yes": "Fraud", "In general": "Be brief"}
    service.submit_command(Configure("c", {"classes": [False, True], "guidance": guidance}))
    features = Raw(b'{"card":12345678901234567,"new":true}')
    [request_id] = open_requests(service, Event(1, "t", "x", features))
    response = sync_client(console)
    class_list = response.class_lists[response.class_list_names[request_id]]
    assert [(x.name, x.text) for x in class_list.classes] == [("false", ""), ("true", "Fraud")]
    assert [note.name for note in class_list.notes] == ["In general"]
    assert response.new_requests[0].features == [("card", "12345678901234567"), ("new", "true")]
    version = response.classes_version
    assert (
        sync_client(console, "ana", {request_id: "false"}, classes_version=version).class_lists
        is None
    )
    assert get_votes(service)["x"]["ana"] is False


def test_lease_size_is_bounded_for_a_long_queue(service, console):
    open_requests(service, *generate_texts(1_000))
    response = sync_client(console)
    assert response.open_count == 1_000
    assert get_new_texts(response) == generate_texts(MAX_LEASED_REQUESTS)
