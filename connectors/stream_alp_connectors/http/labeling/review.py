"""The review list, whose labels are assessed in the background."""

from msgspec import Struct

from stream_alp.analytics.label_review import EXAMPLES_PER_WINDOW, ReviewWindow
from stream_alp_connectors.closeable import Closeable
from stream_alp_connectors.embeddings import load_embedder
from stream_alp_connectors.http.labeling.background import BackgroundJob
from stream_alp_connectors.http.labeling.shared_state import SharedState
from stream_alp_connectors.http.labeling.stored_labels import (
    PAGE_SIZE,
    ItemPage,
    LabelQuery,
    build_item_view,
)
from stream_alp_connectors.http.labeling.views import format_value


class ReviewRequest(Struct):
    """`starts_assessment` also checks the labels that are new or have changed."""

    starts_assessment: bool = False


class ReviewProgress(Struct):
    """`unassessed_count` of the `label_count` labels cannot be in the list yet."""

    is_running: bool
    label_count: int
    unassessed_count: int


class ReviewList(Closeable):
    """Ranks the labels that are probably wrong. Thread-safe."""

    def __init__(self, shared: SharedState) -> None:
        self._shared = shared
        self._job = BackgroundJob("review", self._assess_labels)

    def get_progress(self, request: ReviewRequest) -> ReviewProgress:
        if request.starts_assessment:
            self._job.start()
        is_running = not self._job.wait(self._shared.config.background_timeout_seconds)
        with self._shared.read_index() as (state, index):
            unassessed_count = len(index.list_unassessed())
            return ReviewProgress(is_running, state.labeled_count, unassessed_count)

    def search(self, query: LabelQuery) -> ItemPage:
        with self._shared.read_index() as (state, index):
            suspects, total_count = index.rank_suspects(query.conditions, query.offset, PAGE_SIZE)
            views = [build_item_view(state, suspect.item_id) for suspect in suspects]
        for view, suspect in zip(views, suspects, strict=True):
            view.suggested_label = format_value(suspect.suggested_label)
        return ItemPage(views, total_count)

    def close(self) -> None:
        self._job.close()

    def _assess_labels(self) -> None:
        """Assess the labels that exist now, newest first, one window at a time."""
        shared = self._shared
        with shared.read_index() as (state, index):
            max_item_id, label_count = state.position, len(index.list_unassessed())
        # A small window gives the owner a list at once. The full one then replaces its results.
        preview_size = shared.config.review_preview_size
        sizes = [preview_size] * (label_count > 4 * preview_size) + [EXAMPLES_PER_WINDOW]
        previous_id = None
        while not self._job.stop.is_set():
            with shared.read_index() as (state, index):
                item_ids = index.list_unassessed()
                item_id = next(iter(item_ids[item_ids <= max_item_id][-1:].tolist()), None)
                # A label that changed during its own window waits for the next call.
                if item_id is None or item_id == previous_id:
                    return
                settings, windows = state.settings, [ReviewWindow(state, item_id, x) for x in sizes]
            for window in windows:
                assessments = window.assess_labels(load_embedder, self._job.stop.is_set)
                with shared.read_index() as (state, index):
                    if state.settings.has_same_classes(settings):
                        index.record_assessments(assessments)
            previous_id, sizes = item_id, [EXAMPLES_PER_WINDOW]
