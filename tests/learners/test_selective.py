"""The selective samplers against the paper's pseudocode, brute force and its theorems."""

from itertools import chain, combinations

import numpy as np
import pytest

from stream_alp.learners.selective.experts import select_teachers
from tests.learners.support import (
    create_batch,
    create_test_learner,
    quantize,
    sample_unit_vectors,
    teach_rows,
)

DELTA = 0.1
THEORETICAL_OPTIONS = {"threshold": "theoretical", "delta": DELTA, "normalise": False}


class PaperRidge:
    """Algorithm 1's update as it is printed, with matrix inverses and the two errata."""

    def __init__(self, width):
        self.w, self.A, self.g, self.projection_count = np.zeros(width), np.eye(width), 0.0, 0

    def compute_theta(self, x, t, teachers=1, alpha=None):
        factor = 1 + 4 * self.g + 36 * np.log(teachers * t / DELTA)
        return np.sqrt(x @ np.linalg.inv(self.A) @ x * (alpha * np.log(1 + t) if alpha else factor))

    def update(self, x, y):
        margin, inverse, w = self.w @ x, np.linalg.inv(self.A), self.w
        if abs(margin) > 1:
            w = w - np.sign(margin) * (abs(margin) - 1) / (x @ inverse @ x) * inverse @ x
            self.projection_count += 1
        A = self.A + np.outer(x, x)
        self.w, self.A = np.linalg.inv(A) @ (self.A @ w + y * x), A
        self.g += x @ np.linalg.inv(A) @ x


def select_by_brute_force(margins, thetas, tau):
    """Return the candidates, their mean margin, and whether any subset requires a query."""
    teachers, best = range(len(margins)), np.abs(margins).argmax()
    threshold = abs(margins[best]) - tau
    C = [j for j in teachers if abs(margins[j]) >= threshold - thetas[j] - thetas[best]]
    H = [j for j in C if abs(margins[j]) >= threshold + thetas[j] + thetas[C].max()]
    B = [j for j in C if j not in H]
    mean = margins[C].mean()
    subsets = chain.from_iterable(combinations(B, size) for size in range(len(B) + 1))
    unions = [H + list(S) for S in subsets if H or S]
    uncertain = (
        mean * margins[U].mean() < 0 or abs(margins[U].mean()) <= thetas[U].mean() for U in unions
    )
    return C, mean, any(uncertain)


def sample_sign(rng, margin):
    return 1 if rng.random() < (1 + margin) / 2 else -1


@pytest.mark.parametrize("form", ["primal", "kernel"])
@pytest.mark.parametrize("alpha", [None, 3.0])
def test_one_teacher_follows_algorithm_1(form, alpha):
    options = THEORETICAL_OPTIONS | ({"threshold": "practical", "alpha": alpha} if alpha else {})
    learner, paper = create_test_learner("selective-sampler", form=form, **options), PaperRidge(3)
    queried = []
    # Concentrated along one axis, so that even the theoretical width eventually excludes zero.
    xs = sample_unit_vectors(np.random.default_rng(0), 900, 3) * [1, 0.03, 0.03]
    xs = quantize(xs / np.linalg.norm(xs, axis=1, keepdims=True))
    for t, x in enumerate(xs, 1):
        batch, margin, theta = (
            create_batch([x]),
            paper.w @ x,
            paper.compute_theta(x, t, alpha=alpha),
        )
        assert np.ravel(learner.compute_intervals(batch, t)) == pytest.approx([margin, theta])
        scores = learner.score_at_round(batch, t)
        queried.append(margin**2 <= theta**2)
        assert (scores.labels[0], scores.priority[0] > 0) == (margin >= 0, queried[-1])
        # Unrequested labels produce the margins beyond 1 that need the projection.
        if queried[-1] or t % 3 == 0:
            y = 1 if x[0] > 0 else -1
            paper.update(x, y)
            teach_rows(learner, batch, [y])
    assert paper.projection_count > 10
    assert 0 < sum(queried) < len(queried)


@pytest.mark.parametrize("form", ["primal", "kernel"])
@pytest.mark.parametrize("ask", ["all", "competent"])
@pytest.mark.parametrize("alpha", [None, 0.1])
def test_many_teachers_follow_algorithms_2_and_3(ask, form, alpha):
    rng, names, tau = np.random.default_rng(1), ("a", "b", "c", "d"), 0.2
    options = THEORETICAL_OPTIONS | ({"threshold": "practical", "alpha": alpha} if alpha else {})
    learner = create_test_learner(
        "multi-teacher", names, ask=ask, form=form, tolerance=tau, **options
    )
    # When all are queried, these matrices stay equal, and are Algorithm 2's single one.
    papers, true_weights, sizes = (
        [PaperRidge(3) for _ in names],
        sample_unit_vectors(rng, 4, 3),
        set(),
    )
    for t, x in enumerate(sample_unit_vectors(rng, 300 if alpha else 60, 3), 1):
        margins = np.array([paper.w @ x for paper in papers])
        thetas = np.array([paper.compute_theta(x, t, len(names), alpha) for paper in papers])
        C, mean, query = select_by_brute_force(margins, thetas, tau)
        queried = [] if not query else C if ask == "competent" else range(len(names))
        batch = create_batch([x])
        assert np.ravel(learner.compute_intervals(batch, t)) == pytest.approx([*margins, *thetas])
        scores = learner.score_at_round(batch, t)
        assert scores.labels[0] == (mean >= 0)
        assert scores.teachers[0] == tuple(names[j] for j in queried)
        answers = {j: sample_sign(rng, true_weights[j] @ x) for j in queried}
        for j, y in answers.items():
            papers[j].update(x, y)
        if answers:
            teach_rows(learner, batch, [1], [{names[j]: int(y > 0) for j, y in answers.items()}])
        sizes.add(len(queried))
    if alpha:
        assert sizes == {0, 4} if ask == "all" else sizes > {0, 2, 4}


def test_subset_test_equals_brute_force():
    rng, decisions = np.random.default_rng(0), []
    for _ in range(3000):
        size, tau = rng.integers(1, 7), rng.uniform(0, 1)
        margins = rng.normal(rng.uniform(-0.6, 0.6), 0.4, size)
        thetas = rng.uniform(0, rng.uniform(0, 0.6), size)
        means, priority, candidates = select_teachers(margins[None], thetas[None], tau)
        C, mean, query = select_by_brute_force(margins, thetas, tau)
        assert (np.flatnonzero(candidates).tolist(), priority[0] > 0) == (C, query)
        assert means[0] == pytest.approx(mean)
        decisions.append(query)
    assert 0.2 < np.mean(decisions) < 0.8


@pytest.mark.parametrize("sharing", [0.0, 0.5, 1.0])
def test_primal_equals_dual_on_text_of_several_tasks(sharing):
    rng = np.random.default_rng(0)
    texts = [{"text": " ".join(rng.choice(list("abcdefghijk"), 4))} for _ in range(260)]
    tasks, signs = rng.integers(3, size=260), rng.choice([-1, 1], 200)
    answers = []
    for form in ("primal", "kernel"):
        learner = create_test_learner(
            "selective-sampler", form=form, sharing=sharing, threshold="theoretical"
        )
        teach_rows(learner, create_batch(texts[:200], tasks[:200]), signs)
        answers.append(
            np.ravel(learner.compute_intervals(create_batch(texts[200:], tasks[200:]), 201))
        )
    assert answers[0] == pytest.approx(answers[1], abs=1e-10)


@pytest.mark.parametrize(("sharing", "ratio"), [(0.0, 0), (0.3, 0.3), (1.0, 1)])
def test_sharing_scales_what_one_task_learns_from_another(sharing, ratio):
    learner, x = create_test_learner("selective-sampler", sharing=sharing), {"text": "a b"}
    teach_rows(learner, create_batch([x], ["first"]), [1])
    own, other = learner.compute_intervals(create_batch([x, x], ["first", "second"]), 2)[0].ravel()
    assert (own, other) == pytest.approx((0.5, 0.5 * ratio))


def test_gaussian_kernel_learns_a_nonlinear_boundary():
    xs = quantize(np.random.default_rng(0).uniform(-0.7, 0.7, (600, 2)))
    signs, accuracy = np.sign(xs[:, 0] * xs[:, 1] + 1e-9), {}
    for gamma in (0.0, 8.0):
        learner = create_test_learner(
            "selective-sampler", form="kernel", gamma=gamma, normalise=False
        )
        teach_rows(learner, create_batch(xs[:300]), signs[:300])
        accuracy[gamma] = np.mean(learner.predict(create_batch(xs[300:]))[0] == (signs[300:] > 0))
    assert accuracy[0.0] < 0.65 < 0.9 < accuracy[8.0]


@pytest.mark.parametrize("form", ["primal", "kernel"])
def test_wide_text_is_learned_within_the_memory_bound(form):
    limits = {"max_entries": 2000}
    learner = create_test_learner("selective-sampler", limits=limits, form=form, matrix_max=16)
    signs = np.random.default_rng(0).choice([-1, 1], 1100)
    texts = [{"text": f"w{n} {'good' if y > 0 else 'bad'} v{n}"} for n, y in enumerate(signs)]
    teach_rows(learner, create_batch(texts[:1000]), signs[:1000])
    assert (
        sum(array.nbytes for array in learner.get_state().values()) < 8 * (16**2 + 3 * 2000) + 100
    )
    assert (learner.predict(create_batch(texts[1000:]))[0] == (signs[1000:] > 0)).all()


@pytest.mark.parametrize("counts_rounds", [True, False], ids=["t", "label count"])
def test_regret_and_labels_stay_within_theorem_1(counts_rounds):
    rng, T, gap = np.random.default_rng(0), 60_000, 0.85
    u, xs = np.array([0.72, 0.54]), sample_unit_vectors(rng, 500, 2)
    pool = [(x, u @ x, create_batch([x])) for x in xs if abs(u @ x) > gap]
    learner, A = create_test_learner("selective-sampler", **THEORETICAL_OPTIONS), np.eye(2)
    regret = label_count = 0
    for t, index in enumerate(rng.integers(len(pool), size=T).tolist(), 1):
        x, target, batch = pool[index]
        margins, thetas = learner.compute_intervals(
            batch, t if counts_rounds else learner.next_round
        )
        margin, theta = margins.item(), thetas.item()
        # The lemma behind both bounds.
        assert abs(margin - target) <= theta
        regret += abs(target) * ((margin >= 0) != (target > 0))
        if abs(margin) <= theta:
            label_count, A = label_count + 1, A + np.outer(x, x)
            teach_rows(learner, batch, [sample_sign(rng, target)])
    # No round has |u.x| <= gap, so T_epsilon is 0 at epsilon = gap. Guessing would break the first
    # bound, and always querying the second.
    log_det, log_t = np.linalg.slogdet(A)[1], np.log(T / DELTA)
    assert regret <= (2 + 8 * log_det + 144 * log_t) / gap < gap * T / 2
    # The theorem hides its constant. A query needs 2 theta >= |u.x|, and the variances of the
    # queried points sum to at most log det A / log 2, which gives this one.
    assert label_count <= 4 * log_det / np.log(2) * (1 + 4 * log_det + 36 * log_t) / gap**2 < T


@pytest.mark.parametrize("ask", ["all", "competent"])
def test_many_teachers_regret_stays_within_the_bound(ask):
    rng, T, names = np.random.default_rng(0), 4000, ("left", "right")
    # Each teacher is reliable on one axis and random on the other.
    true_weights, learner = (
        0.9 * np.eye(2),
        create_test_learner("multi-teacher", names, ask=ask, **THEORETICAL_OPTIONS),
    )
    regret = 0.0
    for t in range(1, T + 1):
        x = np.eye(2)[rng.integers(2)] * rng.choice([-1, 1])
        batch, target = create_batch([x]), (true_weights @ x).sum()
        margins, thetas = learner.compute_intervals(batch, t)
        assert (np.abs(margins - true_weights @ x) <= thetas).all()
        scores = learner.score_at_round(batch, t)
        regret += abs(target) * (scores.labels[0] != (target > 0))
        votes = {
            n: int(sample_sign(rng, true_weights[names.index(n)] @ x) > 0)
            for n in scores.teachers[0]
        }
        if votes:
            teach_rows(learner, batch, [1], [votes])
    # The theorems' leading term, with a constant of 1.
    log_det = 2 * np.log(T)
    assert regret <= (log_det * np.log(2 * T / DELTA) + log_det**2) / 0.9**2 < 0.9 * T / 4


def test_competent_teacher_is_selected_for_each_event():
    rng, names = np.random.default_rng(0), ("cook", "lawyer", "nobody")
    learner = create_test_learner("multi-teacher", names)
    texts = {"tasty soup": ("cook", 1), "burnt toast": ("cook", 0), "valid deed": ("lawyer", 1)}
    for text in list(texts) * 200:
        expert, answer = texts[text]
        votes = {name: answer if name == expert else int(rng.integers(2)) for name in names}
        teach_rows(learner, create_batch([{"text": text}]), [1], [votes])
    batch = create_batch([{"text": text} for text in texts])
    candidates = select_teachers(*learner.compute_intervals(batch, 601), 0.3)[2]
    assert candidates.tolist() == [[name == e for name in names] for e, _ in texts.values()]
    assert learner.predict(batch)[0].tolist() == [answer for _, answer in texts.values()]
