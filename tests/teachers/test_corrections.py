import pytest

from stream_alp.messages.commands import Retract
from stream_alp.messages.records import CORRECTION_TEACHER
from stream_alp.settings import Teacher
from stream_alp.teachers import summarize_teachers
from tests.harness import EngineHarness, generate_rows, to_example


@pytest.mark.parametrize("names", [[None], ["ben"], ["ana", "ben", "cy"]])
def test_a_correction_overrides_every_vote_and_changes_no_reliability(names):
    harness = EngineHarness(teachers={name: Teacher() for name in names if name})
    examples = generate_rows(60)
    for name in names:
        harness.teach(examples, name)
    before = summarize_teachers(harness.state, harness.now)
    spam = [row for row in examples if row.label == "spam"]
    harness.step(labels=[to_example(row, CORRECTION_TEACHER, "ham") for row in spam])
    harness.now += 7200
    harness.step()
    assert {item.label for item in harness.list_items()} == {"ham"}
    assert summarize_teachers(harness.state, harness.now) == before
    harness.execute_command(Retract, teacher=CORRECTION_TEACHER)
    assert [item.label for item in harness.list_items()] == [row.label for row in examples]


def test_corrections_alone_need_no_teacher():
    harness = EngineHarness(teachers={"ana": Teacher(), "ben": Teacher()})
    harness.teach(generate_rows(20), CORRECTION_TEACHER)
    harness.now += 7200
    assert harness.score(generate_rows(50, seed=1))
    assert harness.state.labeled_count == 20
