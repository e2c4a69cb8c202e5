import pytest

from stream_alp.messages.records import CORRECTION_TEACHER
from stream_alp.scoring.explainer import Explainer
from tests.harness import EngineHarness, generate_rows, to_example


def test_overridden_label_is_explained_with_the_models_negative_margin():
    harness, [row] = EngineHarness(), generate_rows(1, seed=1)
    harness.teach(generate_rows(200), "archive")
    explainer = Explainer(harness.state, harness.engine.models)
    before = explainer.explain(row)
    assert (before.source, before.margin > 0) == ("model", True)
    harness.step(labels=[to_example(row, CORRECTION_TEACHER, before.alternative)], learn=False)
    after = explainer.explain(row)
    assert (after.source, after.label) == ("label", before.alternative)
    assert after.margin == pytest.approx(-before.margin)
    assert sum(x.value for x in after.contributions) == pytest.approx(after.margin)
