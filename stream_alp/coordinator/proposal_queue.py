"""A priority queue of query proposals, with a TTL and fairness between tasks."""

from collections.abc import Callable, Iterator
from operator import attrgetter

from stream_alp.messages.proposals import QueryProposal

# One pop in this many skips the tasks that have had more requests than the mean.
FAIRNESS_INTERVAL = 4
MAX_QUEUE_SIZE = 20_000


class ProposalQueue:
    """Holds up to `MAX_QUEUE_SIZE` proposals, and drops those of the lowest priority."""

    def __init__(self) -> None:
        # In ascending order of priority, after `refresh`.
        self._proposals: list[QueryProposal] = []
        self._pop_count = 0

    def __iter__(self) -> Iterator[QueryProposal]:
        return iter(self._proposals)

    def add(self, proposal: QueryProposal) -> None:
        self._proposals.append(proposal)

    def discard(self, predicate: Callable[[QueryProposal], bool]) -> None:
        self._proposals = [proposal for proposal in self._proposals if not predicate(proposal)]

    def refresh(self, min_time: float, max_time: float) -> None:
        """Sort, and drop expired proposals and those from a clock too far ahead to expire."""
        proposals = [p for p in self._proposals if min_time <= p.time <= max_time]
        proposals.sort(key=attrgetter("priority"))
        self._proposals = proposals[-MAX_QUEUE_SIZE:]

    def drain(self, count_requests: Callable[[str], int]) -> Iterator[QueryProposal]:
        """After `refresh`, pop proposals lazily. `count_requests` gives a task's recent count."""
        proposals = self._proposals
        underserved: set[str] | None = None
        while proposals:
            self._pop_count += 1
            index = len(proposals) - 1
            if self._pop_count % FAIRNESS_INTERVAL == 0:
                if underserved is None:
                    underserved = self._find_underserved_tasks(count_requests)
                while underserved and index >= 0 and proposals[index].event.task not in underserved:
                    index -= 1
                if index < 0:
                    underserved.clear()
            yield proposals.pop(index)

    def _find_underserved_tasks(self, count_requests: Callable[[str], int]) -> set[str]:
        counts = {task: count_requests(task) for task in {p.event.task for p in self._proposals}}
        mean_count = sum(counts.values()) / len(counts)
        return {task for task, count in counts.items() if count <= mean_count}
