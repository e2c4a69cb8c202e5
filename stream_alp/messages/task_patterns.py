"""Matches task names to shell patterns."""

import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

_LITERAL_PREFIX = re.compile(r"[^*?[]*")


def matches_patterns(task: str, patterns: Sequence[str]) -> bool:
    """Return whether `task` equals one of `patterns`, or matches it as a shell pattern."""
    return any(task == pattern or fnmatchcase(task, pattern) for pattern in patterns)


class GroupMatcher:
    """Indexes the patterns of `groups` by their literal prefix, so that a lookup tries few."""

    def __init__(self, groups: Mapping[str, Sequence[str]], default: str) -> None:
        self._groups, self._default = list(groups.items()), default
        self._indices_by_prefix: dict[str, set[int]] = {}
        for index, patterns in enumerate(groups.values()):
            for pattern in patterns:
                prefix = _LITERAL_PREFIX.findall(pattern)[0]
                self._indices_by_prefix.setdefault(prefix, set()).add(index)
        self._prefix_lengths = set(map(len, self._indices_by_prefix))

    def find_group(self, task: str) -> str:
        """Return the first group with a pattern that matches `task`, or else `default`."""
        find_indices = self._indices_by_prefix.get
        indices = {i for length in self._prefix_lengths for i in find_indices(task[:length], ())}
        candidates = map(self._groups.__getitem__, sorted(indices))
        matches = (group for group, patterns in candidates if matches_patterns(task, patterns))
        return next(matches, self._default)
