"""Chooses which teacher to query about an item."""

from collections.abc import Callable, Collection, Sequence
from functools import lru_cache
from itertools import filterfalse
from statistics import geometric_mean

import numpy as np

from stream_alp.array_types import Doubles
from stream_alp.messages.records import Event
from stream_alp.messages.task_patterns import matches_patterns
from stream_alp.settings import Settings
from stream_alp.state import JournalState, StoredItem
from stream_alp.teachers.aggregation import LabelAggregator
from stream_alp.teachers.reliability import ReliabilityCache
from stream_alp.teachers.skill import SKILL_GRID

# Returns the teachers who can answer about an event. A replay reads this from its data set.
GetReachableTeachers = Callable[[Event], Collection[str]]

# The gain that a vote at the typical price must have. A gain is the expected decrease in the Gini
# impurity of the posterior, which is 0.5 for two equal classes and 0.18 at a probability of 0.9.
MIN_GAIN_PER_VOTE = 0.05
MAX_REQUESTS_PER_ITEM = 7
# Standard deviations added to a teacher's skill, so that new teachers are explored.
UCB_COEFFICIENT = 0.5
# This fraction of items always gets a second vote, so that the best teacher is still compared.
MIN_REDUNDANCY_RATE = 0.03
# The redundancy rate starts at 1, and is 0.5 after this many items.
REDUNDANCY_HALVING_ITEM_COUNT = 30
# After this many, a teacher gets one request an hour until they reply.
MAX_CONSECUTIVE_EXPIRATIONS = 3


class TeacherRouter:
    """Trades each vote's expected gain against its price. It only reads `state`.

    `get_reachable` restricts the teachers for each event; None allows all of them.
    """

    def __init__(
        self,
        state: JournalState,
        reliability: ReliabilityCache,
        aggregator: LabelAggregator,
        get_reachable: GetReachableTeachers | None,
    ) -> None:
        self._state = state
        self._reliability = reliability
        self._aggregator = aggregator
        self._get_reachable = get_reachable
        self._config = _TeacherConfigIndex(state.settings)

    def choose_first_teachers(
        self, item: StoredItem, requested: tuple[str, ...] | None, now: float
    ) -> Sequence[str | None]:
        """Return the teachers to query first, among the learner's `requested` ones if it has any.

        None is an unaddressed request. An empty result means that no teacher is available.
        """
        if not self._state.settings.teachers:
            return [None]
        names = self.get_unqueried_teachers(item)
        if requested:
            return [name for name in names if name in requested and self._has_quota(name, now)]
        best = self._choose_best_teacher(item, names, now)
        return [] if best is None else [best]

    def choose_next_teacher(self, item_id: int, now: float) -> str | None:
        """Return another teacher for an item with no open request, if the gain covers the price."""
        state = self._state
        item = state.item_store.get(item_id)
        if not (names := self.get_unqueried_teachers(item)):
            return None
        if not item.is_answered:
            return self._choose_best_teacher(item, names, now)
        if state.request_log.get(item.request_positions[0]).is_teacher_chosen_by_learner:
            return None
        names = tuple(name for name in names if self._is_available(name, now))
        if not names:
            return None
        halving_count, voted_count = REDUNDANCY_HALVING_ITEM_COUNT, state.item_store.voted_count
        redundancy_rate = max(MIN_REDUNDANCY_RATE, halving_count / (halving_count + voted_count))
        uniform_draw = _hash_to_unit_interval(item_id) / redundancy_rate
        is_redundant, request_count = uniform_draw < 1, len(item.request_positions)
        if is_redundant and request_count == 1:
            return self._sample_redundant_teacher(item, names, uniform_draw)
        net_gains = self._compute_gains(item, names) - self._config.get_costs(names)
        # Two conflicting votes do not show which is wrong, and the best teacher would always win.
        is_tie = request_count == len({vote.label for vote in item.votes} - {None}) == 2
        is_needed = net_gains.max() > 0 or (is_redundant and is_tie)
        return names[net_gains.argmax()] if is_needed else None

    def limit_audit_count(self, count: int, now: float) -> int:
        """If audits are confined, return how many of `count` their teachers have capacity for."""
        settings, usage = self._state.settings, self._state.budget_usage
        if not settings.audit_flags:
            return count
        quotas = [
            count if cap is None else max(cap - usage.count_for_teacher(name, now), 0)
            for name in filter(settings.may_answer_audits, settings.teachers)
            for cap in [settings.teachers[name].labels_per_hour]
        ]
        return min(count, sum(quotas))

    def get_unqueried_teachers(self, item: StoredItem) -> tuple[str, ...]:
        """Return the teachers who accept the item's task and have no request or vote for it."""
        state = self._state
        if not state.settings.teachers or len(item.request_positions) >= MAX_REQUESTS_PER_ITEM:
            return ()
        if self._config.settings is not state.settings:
            self._config = _TeacherConfigIndex(state.settings)
        queried = {state.request_log.get(position).teacher for position in item.request_positions}
        queried.update(vote.teacher for vote in item.votes)
        if item.audited and state.settings.audit_flags:
            queried.update(filterfalse(state.settings.may_answer_audits, state.settings.teachers))
        names = self._config.get_task_teachers(item.event.task)
        reachable = names if self._get_reachable is None else self._get_reachable(item.event)
        return tuple(name for name in reachable if name in names and name not in queried)

    def _choose_best_teacher(
        self, item: StoredItem, names: tuple[str, ...], now: float
    ) -> str | None:
        """Return the teacher with the highest net gain, for an item that has no answer."""
        if not names:
            return None
        gains = self._compute_gains(item, names) if len(names) > 1 else np.ones(1)
        order = np.argsort(-(gains - self._config.get_costs(names)), kind="stable")
        # Waiting for an accurate teacher is better than paying one who is known to be random.
        ranked = [names[index] for index in order if gains[index] >= gains.max() / 10]
        available = (name for name in ranked if self._is_available(name, now))
        unresponsive = (name for name in ranked if self._has_quota(name, now))
        return next(available, None) or next(unresponsive, None)

    def _sample_redundant_teacher(
        self, item: StoredItem, names: tuple[str, ...], uniform_draw: float
    ) -> str:
        """Sample a teacher, preferring a low price and a high but uncertain skill."""
        task = item.event.task
        estimates = self._reliability.get_model(task).estimate_teachers(names, task)
        upper_bounds = np.maximum(estimates.skill + 2 * estimates.skill_std, 0.3)
        weights = upper_bounds * estimates.skill_std**2 * estimates.response_rate**2 + 1e-9
        cumulative = np.cumsum(weights / self._config.get_costs(names))
        return names[int(np.searchsorted(cumulative, uniform_draw * cumulative[-1]))]

    def _compute_gains(self, item: StoredItem, names: tuple[str, ...]) -> Doubles:
        """Return the gain of each teacher's vote. An inverted teacher has none."""
        model = self._reliability.get_model(item.event.task)
        estimates = model.estimate_teachers(names, item.event.task)
        posterior = model.compute_posterior(item)
        # The label always comes from the votes, so no other class may be more probable than theirs.
        label = self._aggregator.aggregate_votes(item)
        limit = posterior.min() if label is None else posterior[model.get_class_index(label)]
        posterior = np.minimum(posterior, limit)
        posterior /= posterior.sum()
        upper_bounds = estimates.skill + UCB_COEFFICIENT * estimates.skill_std
        skill = np.clip(upper_bounds, 0, SKILL_GRID[-1])[:, None]
        guessed, purity = (1 - skill) * estimates.guess_distribution, posterior @ posterior
        squared_joint = guessed**2 * (purity - posterior**2) + (posterior * (skill + guessed)) ** 2
        gains: Doubles = (squared_joint / (skill * posterior + guessed)).sum(axis=1) - purity
        return np.maximum(gains, 0) * estimates.response_rate

    def _has_quota(self, name: str, now: float) -> bool:
        cap = self._state.settings.teachers[name].labels_per_hour
        return cap is None or self._state.budget_usage.count_for_teacher(name, now) < cap

    def _is_available(self, name: str, now: float) -> bool:
        state = self._state
        expiration_count = state.request_log.count_consecutive_expirations(name)
        is_unresponsive = expiration_count >= MAX_CONSECUTIVE_EXPIRATIONS
        if is_unresponsive and state.budget_usage.count_for_teacher(name, now):
            return False
        return self._has_quota(name, now)


class _TeacherConfigIndex:
    """Caches the teachers' task patterns and prices for one `Settings`."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.get_task_teachers = lru_cache(2**10)(self._match_task)
        prices = {name: teacher.price for name, teacher in settings.teachers.items()}
        typical_price = geometric_mean(prices.values() or [1.0])
        self._costs = {
            name: MIN_GAIN_PER_VOTE * price / typical_price for name, price in prices.items()
        }

    def get_costs(self, names: Sequence[str]) -> Doubles:
        """Return the teachers' prices in units of gain."""
        return np.array([self._costs[name] for name in names])

    def _match_task(self, task: str) -> dict[str, None]:
        return {
            name: None
            for name, teacher in self.settings.teachers.items()
            if not teacher.tasks or matches_patterns(task, teacher.tasks)
        }


def _hash_to_unit_interval(item_id: int) -> float:
    """Return a number in [0, 1) that is the same for the item in every process."""
    return (hash((item_id, 0)) % 1_000_003) / 1_000_003
