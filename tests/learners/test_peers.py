"""The multitask learners against direct transcriptions of their pseudocode, step by step."""

from itertools import cycle

import numpy as np
import pytest

from stream_alp.learners.base import split_rounds
from stream_alp.learners.peers.perceptrons import Perceptrons
from tests.learners.support import (
    create_batch,
    create_test_learner,
    generate_related_tasks,
    has_same_state,
    normalize_point,
    teach_rows,
)

K = 5


def get_sign(margin):
    return 1 if margin >= 0 else -1


def create_identical_rngs(seed):
    return np.random.default_rng(seed), np.random.default_rng(seed)


def assert_same_weights(learner, w):
    probes = [*np.eye(6), np.zeros(6)]
    for k in range(K):
        batch = create_batch(probes, [k] * len(probes))
        own = Perceptrons.compute_margins(learner, batch)
        assert own == pytest.approx([w[k] @ normalize_point(x) for x in probes])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", ["peer-sum", "peer-one"])
def test_peer_follows_algorithm_1(name, seed):
    b1, b2, lam = 0.8, 1.5, 2.0
    learner = create_test_learner(name, b1=b1, b2=b2, lam=lam)
    learner_rng, reference_rng = create_identical_rngs(seed)
    w, tau = np.zeros((K, 7)), (1 - np.eye(K)) / (K - 1)
    has_appeared, outcomes = np.zeros(K, bool), set()
    for raw, k, y in generate_related_tasks(seed):
        batch = create_batch([raw], [k])
        scores, margins = learner.score(batch, learner_rng), learner.compute_peer_margins(batch)

        x, has_appeared[k] = normalize_point(raw), True
        p = w @ x
        # The paper knows its tasks in advance; here, trust is normalized over those seen so far.
        trust = tau[k] * has_appeared / max(tau[k] @ has_appeared, 1e-300)
        peer = margins.consulted[0]
        assert peer != k
        peers = trust @ p if name == "peer-sum" or peer < 0 else p[peer]
        P, Q = reference_rng.random(2) < [b1 / (b1 + abs(p[k])), b2 / (b2 + abs(peers))]
        Z, Z_peers, M = P and Q, P and not Q, get_sign(p[k]) != y
        w[k] += (M * Z * y + Z_peers * get_sign(peers)) * x
        tau[k] *= np.exp(-int(Z) / lam * np.maximum(1 - y * p, 0))
        tau[k] /= tau[k].sum()

        assert (margins.own[0], margins.peers[0]) == pytest.approx((p[k], peers))
        assert (scores.priority[0] > 0, scores.needs_sample[0]) == (Z, Z_peers)
        assert scores.from_peers[0] == Z_peers
        assert scores.labels[0] == (get_sign(peers if Z_peers else p[k]) > 0)
        outcomes.add((Z, Z_peers))
        if P:
            teach_rows(learner, batch, [y if Z else 0])

    assert len(outcomes) == 3
    assert_same_weights(learner, w)
    for k in range(K):
        assert learner.trust()[str(k)] == pytest.approx(
            {str(m): tau[k, m] for m in range(K) if m != k}
        )


def test_peer_one_samples_peers_in_proportion_to_trust():
    learner = create_test_learner("peer-one", lam=60.0)
    xs, tasks, signs = zip(*generate_related_tasks(0), strict=True)
    teach_rows(learner, create_batch(xs, tasks), signs)
    probes = np.random.default_rng(0).normal(size=(6000, 6))
    consulted = learner.compute_peer_margins(create_batch(probes, [2] * len(probes))).consulted
    trust = [learner.trust()["2"].get(str(peer), 0) for peer in range(K)]
    assert max(trust) - min(trust[:2] + trust[3:]) > 0.1
    assert np.bincount(consulted, minlength=K) / len(consulted) == pytest.approx(trust, abs=0.02)


@pytest.mark.parametrize("name", ["peer-sum", "committee"])
def test_opposed_task_loses_its_peers_trust(name):
    learner = create_test_learner(name)
    xs, tasks, signs = zip(*generate_related_tasks(1), strict=True)
    teach_rows(learner, create_batch(xs, tasks), signs)
    for task in "0123":
        assert learner.trust()[task]["4"] < 0.001
        assert sum(learner.trust()[task].values()) == pytest.approx(1)


@pytest.mark.parametrize("name", ["independent", "random"])
def test_baselines_follow_their_rules(name):
    learner, (learner_rng, reference_rng), w = (
        create_test_learner(name),
        create_identical_rngs(0),
        np.zeros((K, 7)),
    )
    for raw, k, y in generate_related_tasks(0):
        batch, x = create_batch([raw], [k]), normalize_point(raw)
        scores, p = learner.score(batch, learner_rng), w[k] @ x
        queried = reference_rng.random() < (0.5 if name == "random" else 1 / (1 + abs(p)))
        assert (scores.labels[0], scores.priority[0] > 0) == (get_sign(p) > 0, queried)
        if queried:
            w[k] += (get_sign(p) != y) * y * x
            teach_rows(learner, batch, [y])
    assert_same_weights(learner, w)


@pytest.mark.parametrize("share", [True, False])
def test_committee_follows_its_algorithm(share):
    learner, (learner_rng, reference_rng) = (
        create_test_learner("committee", share=share),
        create_identical_rngs(0),
    )
    w, tau, size, shared_count = np.zeros((K, 7)), np.ones((K, K)), 0, 0
    for raw, k, y in generate_related_tasks(0):
        batch, x, size = create_batch([raw], [k]), normalize_point(raw), max(size, k + 1)
        scores, f = learner.score(batch, learner_rng), w @ x
        p = size * tau[k, :size] @ f[:size] / tau[k, :size].sum()
        queried = reference_rng.random() < 1 / (1 + abs(p))
        assert learner.compute_margins(batch)[0] == pytest.approx(p)
        assert (scores.labels[0], scores.priority[0] > 0) == (p > 0, queried)
        # A task joins the committee at its first label, so that label is always given.
        if queried or str(k) not in learner.trust():
            w[k] += ((p > 0) != (y > 0)) * y * x
            losses = np.clip(1 - y * f, 0, 2)
            tau[k] *= np.exp(-np.log(30) * losses / (losses[:size].sum() or 1))
            tau[k] *= K / tau[k].sum()
            for m in range(size):
                if share and m != k and tau[k, m] >= tau[k, k] and (f[m] > 0) != (y > 0):
                    w[m], shared_count = w[m] + y * x, shared_count + 1
            teach_rows(learner, batch, [y])
    assert (shared_count > 0) == share
    assert_same_weights(learner, w)


@pytest.mark.parametrize("aggressive", [False, True])
def test_shampo_queries_one_task_per_round(aggressive):
    b = 0.5
    learner = create_test_learner("shampo", b=b, aggressive=aggressive)
    learner_rng, reference_rng = create_identical_rngs(0)
    w, stream = np.zeros((K, 7)), list(generate_related_tasks(0, count=1000))
    for start in range(0, len(stream), K):
        raws, _, ys = zip(*stream[start : start + K], strict=True)
        scores = learner.score(create_batch(raws, range(K)), learner_rng)
        p = np.array([w[k] @ normalize_point(raws[k]) for k in range(K)])
        weights = 1 / (b + abs(p) - abs(p).min())
        j = reference_rng.choice(K, p=weights / weights.sum())
        assert np.flatnonzero(scores.priority).tolist() == [j]
        assert scores.labels.tolist() == (p >= 0).tolist()
        if get_sign(p[j]) != ys[j] or (aggressive and abs(p[j]) < b / 2):
            w[j] += ys[j] * normalize_point(raws[j])
        teach_rows(learner, create_batch([raws[j]], [j]), [ys[j]])
    assert_same_weights(learner, w)


def test_round_ends_just_before_a_task_repeats():
    assert list(split_rounds("abcabbc")) == [(0, 3), (3, 5), (5, 7)]
    assert next(split_rounds(cycle("ab"))) == (0, 2)
    assert list(split_rounds("")) == []


def test_tasks_beyond_peers_max_consult_but_are_not_consulted():
    learner = create_test_learner("peer-sum", peers_max=2)
    xs, tasks, signs = zip(*generate_related_tasks(0), strict=True)
    teach_rows(learner, create_batch(xs, tasks), signs)
    assert {task: set(peers) for task, peers in learner.trust().items()} == {
        "0": {"1"},
        "1": {"0"},
    } | {task: {"0", "1"} for task in "234"}
    is_correct = learner.predict(create_batch(xs, tasks))[0] == (np.array(signs) > 0)
    assert is_correct[np.array(tasks) == 4].mean() > 0.8


def test_new_unlabeled_tasks_allocate_no_memory():
    learner = create_test_learner("peer-sum", peers_max=K)
    xs, tasks, signs = zip(*generate_related_tasks(0), strict=True)
    teach_rows(learner, create_batch(xs, tasks), signs)
    before, new_tasks = learner.get_state(), create_batch(xs, range(100, 100 + len(xs)))
    assert learner.score(new_tasks, np.random.default_rng(0)).needs_sample.any()
    teach_rows(learner, new_tasks, [0] * len(xs))
    assert has_same_state(learner.get_state(), before)


@pytest.mark.parametrize("name", ["peer-one", "committee", "independent"])
def test_labeled_tasks_and_features_are_bounded(name):
    limits, sizes = {"max_tasks": 8, "max_weights": 300}, []
    learner, restored = (create_test_learner(name, limits=limits) for _ in range(2))
    for start in (0, 400):
        indices = range(start, start + 400)
        batch = create_batch([{"text": f"w{n} v{n} u{n}"} for n in indices], indices)
        teach_rows(learner, batch, [1, -1] * 200)
        sizes.append(sum(array.nbytes for array in learner.get_state().values()))
    assert sizes[0] == sizes[1]
    restored.set_state(learner.get_state())
    assert np.array_equal(restored.compute_margins(batch), learner.compute_margins(batch))
