"""Runs the mixture's batch kernels on one event, in one call and with no allocation.

For one event, entering Numba and allocating a batch's arrays cost more than the arithmetic. Each
kernel takes the addresses of an event dict and of its task, a string or None. It returns
FALLBACK_REQUIRED for an event that is too long, needs normalization or has an unsupported value.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from stream_alp._native.cpython import (
    as_index,
    dict_item,
    get_dict_size,
    get_string_size,
    get_type,
    is_string,
)
from stream_alp._native.jit import jit_inline, jit_kernel, jit_no_alloc
from stream_alp._native.pointers import Box, compile_for_box, get_symbol_address, get_value_address
from stream_alp.array_types import ClassIndices, Codes, Doubles, Floats, Integers
from stream_alp.features._kernels.dict_reader import TASK, TEXT, read_dict
from stream_alp.features._kernels.normalization import CHARACTER_TABLE, NEEDS_NORMALIZATION
from stream_alp.features._kernels.pooling import NO_TABLE, TableArrays, write_embedding
from stream_alp.features._kernels.row_builder import (
    FeaturizerWorkspace,
    allocate_featurizer_workspace,
    read_text,
    write_row,
)
from stream_alp.features._kernels.wordpiece import WordpieceWorkspace, allocate_wordpiece_workspace
from stream_alp.features.hashing import mix_bits
from stream_alp.features.static_table import StaticTable
from stream_alp.learners.mixture.examples import has_capacity
from stream_alp.learners.mixture.history import History, is_synchronized
from stream_alp.learners.mixture.learner import MixtureLearner
from stream_alp.learners.mixture.scoring import score_each
from stream_alp.learners.mixture.state import Model, Workspace, allocate_workspace
from stream_alp.learners.mixture.training import train_each
from stream_alp.learners.query_budget import decide_query

FALLBACK_REQUIRED = -1
# A kernel returns `_WRONG_MODEL - model_index` if the task is served by that other model.
_WRONG_MODEL = -2
# `score_event` returns the class index above these two flags.
QUERY_FLAG, SAMPLE_FLAG, CLASS_INDEX_SHIFT = 1, 2, 2
# A named feature counts once towards this, and a character twice.
_MAX_ROW_SIZE = 2**15


class _Context(NamedTuple):
    model: Model
    history: History
    model_index: int
    featurizer_workspace: FeaturizerWorkspace
    workspace: Workspace
    table: TableArrays
    wordpiece_workspace: WordpieceWorkspace
    # As wide as the table's rows. The embedding in `rows` is a view of it.
    padded_embedding: Floats
    query_budget: Doubles
    # Hashed to give uniform draws.
    draw_counter: Integers
    # The addresses of the learner's `task_rows`, and of the default task's name.
    task_rows: int
    default_task: int
    # The inputs and outputs of a batch of one event.
    rows: tuple[Any, ...]
    task: Integers
    label: ClassIndices
    uniform_draw: Doubles
    scores: tuple[Any, ...]


class FastPath:
    """Calls this module's kernels on the models of `learner`.

    `default_task` names the task of an event that has none. `normalize_input(event, task)` returns
    an equivalent event and task for a second attempt, with the text normalized.
    """

    def __init__(
        self,
        learner: MixtureLearner,
        query_budget: Doubles,
        draw_counter: Integers,
        default_task: str,
        normalize_input: Callable[[Any, str | None], tuple[dict[Any, Any], str]],
        table: StaticTable | None,
    ) -> None:
        self._learner, self._query_budget, self._draw_counter = learner, query_budget, draw_counter
        self._default_task, self._normalize_input = default_task, normalize_input
        self._table = table
        # The contexts are stale unless this is the learner's current list of handles.
        self._handles: list[Any] | None = None

    # Addresses are valid only in this process, so a copy creates its own contexts.
    def __reduce__(self) -> tuple[Any, ...]:
        arrays = self._query_budget, self._draw_counter
        inputs = self._default_task, self._normalize_input, self._table
        return FastPath, (self._learner, *arrays, *inputs)

    def run_kernel(self, kernel: Any, event: Any, task: Any, argument: object) -> int:
        """Return the result of `kernel`, with `argument` as its last, or FALLBACK_REQUIRED."""
        if self._handles is not self._learner.handles:
            self._create_contexts()
        entry_point = self._entry_points.get(kernel) or self._compile_kernel(kernel, argument)
        if type(task) is not str and task is not None:
            task = str(task)
        result: int = entry_point(self._addresses[0], id(event), id(task), False, argument)
        if result >= 0:
            return result
        if is_normalized := result == FALLBACK_REQUIRED:
            event, task = self._normalize_input(event, task)
            result = entry_point(self._addresses[0], id(event), id(task), True, argument)
        if result <= _WRONG_MODEL:
            address = self._addresses[_WRONG_MODEL - result]
            result = entry_point(address, id(event), id(task), is_normalized, argument)
        return result

    def _create_contexts(self) -> None:
        # `_task_rows` and `_boxes` keep alive what the addresses point to.
        self._task_rows, handles = self._learner.task_rows, self._learner.handles
        objects = id(self._task_rows), id(self._default_task)
        table = (self._table.arrays, self._table.dimension) if self._table else (NO_TABLE, 0)
        shared = CHARACTER_TABLE, *table, self._query_budget, self._draw_counter, objects
        contexts = [_create_context(handle, *shared) for handle in handles]
        self._boxes, self._addresses = zip(*contexts, strict=True)
        self._entry_points: dict[Any, Any] = {}
        self._handles = handles

    def _compile_kernel(self, kernel: Any, argument: object) -> Any:
        self._entry_points[kernel] = compile_for_box(kernel, self._boxes[0], 0, 0, False, argument)
        return self._entry_points[kernel]


@jit_kernel
def _create_context(
    handle: Any,
    character_table: Codes,
    table: TableArrays,
    dimension: int,
    query_budget: Doubles,
    draw_counter: Integers,
    object_addresses: tuple[int, int],
) -> Any:
    flags = np.empty(1, np.bool_), np.empty(1, np.bool_)
    unused = np.empty((0, 0))
    scores = np.empty(1, np.int32), np.empty(1), flags[0], np.empty(1), flags[1], unused, unused
    hashes, values = np.empty(_MAX_ROW_SIZE, np.uint32), np.empty(_MAX_ROW_SIZE, np.float32)
    embedding = np.zeros(table.rows.shape[1], np.float32)
    context = _Context(
        handle.model,
        handle.history,
        handle.model_index,
        allocate_featurizer_workspace(character_table, _MAX_ROW_SIZE // 2, _MAX_ROW_SIZE),
        allocate_workspace(handle.model, _MAX_ROW_SIZE),
        table,
        allocate_wordpiece_workspace(),
        embedding,
        query_budget,
        draw_counter,
        *object_addresses,
        (np.zeros(2, np.int64), hashes, values, embedding[:dimension].reshape(1, dimension)),
        np.empty(1, np.int64),
        np.empty(1, np.int32),
        np.zeros(1),
        scores,
    )
    box = Box(context)
    return box, get_value_address(box)


@jit_inline
def _hash_event(context: _Context, event: int, is_normalized: bool) -> bool:
    workspace, (row_offsets, hashes, values, _) = context.featurizer_workspace, context.rows
    if get_dict_size(event) > _MAX_ROW_SIZE:
        return False
    out, features = workspace.out_parameters, (workspace.feature_hashes, workspace.feature_values)
    feature_count, is_supported = read_dict(event, True, out, *features)
    if not is_supported or 2 * get_string_size(out[TEXT]) + feature_count > _MAX_ROW_SIZE:
        return False
    row_offsets[1] = write_row(workspace, out[TEXT], is_normalized, feature_count, hashes, values)
    if row_offsets[1] == NEEDS_NORMALIZATION:
        return False
    if len(context.padded_embedding):
        text, _ = read_text(workspace, out[TEXT], is_normalized, False)
        write_embedding(text, context.table, context.wordpiece_workspace, context.padded_embedding)
    return True


@jit_no_alloc
def _read_event(context: _Context, event: int, task: int, is_normalized: bool) -> bool:
    """Fill `context.rows` and `context.task`, and return whether the event is supported."""
    if not _hash_event(context, event, is_normalized):
        return False
    if not is_string(task):
        event_task = context.featurizer_workspace.out_parameters[TASK]
        task = event_task if is_string(event_task) else context.default_task
    if get_type(task) != get_symbol_address("PyUnicode_Type"):
        return False
    row = dict_item(context.task_rows, task)
    context.task[0] = as_index(row) if row else 0
    # Another thread may have added a task, and not yet its row.
    return bool(context.task[0] < len(context.model.tasks))


@jit_no_alloc(nogil=False)
def score_event(
    context: _Context, event: int, task: int, is_normalized: bool, query_count: int
) -> int:
    """Return a class index and flags. `query_count` is 1 to decide a query, or 0 to predict."""
    model, history = context.model, context.history
    if not (_read_event(context, event, task, is_normalized) and is_synchronized(history)):
        return FALLBACK_REQUIRED
    model_index = history.usage[context.task[0]].model_index
    if model_index != context.model_index:
        return int(_WRONG_MODEL - model_index)
    context.draw_counter[0] += query_count
    context.uniform_draw[0] = mix_bits(np.uint64(context.draw_counter[0])) / 2.0**64
    draws = context.uniform_draw[:query_count]
    score_each(model, history, context.rows, context.task, draws, context.workspace, context.scores)
    labels, _, _, priority, needs_sample, _, _ = context.scores
    flags = 0
    if query_count:
        should_query = decide_query(context.query_budget, priority[0])
        flags = QUERY_FLAG * should_query + SAMPLE_FLAG * needs_sample[0]
    return int(labels[0] << CLASS_INDEX_SHIFT | flags)


@jit_no_alloc(nogil=False)
def compute_event_probabilities(
    context: _Context, event: int, task: int, is_normalized: bool, probabilities: Doubles
) -> int:
    """Predict as `score_event` does, and fill `probabilities` with that of each class."""
    result = score_event(context, event, task, is_normalized, 0)
    for index, probability in enumerate(context.workspace.probabilities[: len(probabilities)]):
        probabilities[index] = probability
    return result


@jit_no_alloc(nogil=False)
def learn_event(context: _Context, event: int, task: int, is_normalized: bool, label: int) -> int:
    """Train, and return the stop reason. A new task, a new class or a full buffer falls back."""
    history = context.history
    if not _read_event(context, event, task, is_normalized) or not context.task[0]:
        return FALLBACK_REQUIRED
    buffer = history.labeled if label >= 0 else history.unlabeled
    if label >= len(history.class_counts) or not has_capacity(buffer, context.rows[0][1]):
        return FALLBACK_REQUIRED
    model_index = history.usage[context.task[0]].model_index
    if model_index != context.model_index:
        return int(_WRONG_MODEL - model_index)
    context.label[0] = label
    examples = (*context.rows, context.task, context.label)
    return train_each(context.model, history, context.model_index, examples, 0, context.workspace)[
        1
    ]
