import numpy as np
import pytest
from scipy import sparse

from benchmarks.peer_cache import PeerCache
from benchmarks.pretrained_peer import Setup, predict_with_budget
from stream_alp.learners.query_budget import INITIAL_TOKENS

EVENT_COUNT = 200


def generate_inputs(class_count):
    rng = np.random.default_rng(0)
    dense = rng.normal(size=(EVENT_COUNT, class_count))
    words = sparse.random_array((EVENT_COUNT, 50), density=0.1, rng=rng).tocsr()
    return dense, words, dense.argmax(axis=1)


@pytest.mark.parametrize("class_count", [2, 4])
def test_joint_setup_equals_regression_on_concatenated_features(class_count):
    dense, words, labels = generate_inputs(class_count)
    concatenated = np.hstack([dense, words.toarray()])
    expected = predict_with_budget(Setup(False, 3), concatenated, None, labels, 0.05)
    predicted = predict_with_budget(Setup(True, 3), dense, words, labels, 0.05)
    assert np.mean(predicted == expected) > 0.98


def test_pretrained_peer_reads_no_label_beyond_its_budget():
    dense, words, labels = generate_inputs(2)
    expected = predict_with_budget(Setup(True, 3), dense, words, labels, 0)
    labels[INITIAL_TOKENS:] = 1 - labels[INITIAL_TOKENS:]
    assert (predict_with_budget(Setup(True, 3), dense, words, labels, 0) == expected).all()


def test_peer_cache_stores_the_best_peer_of_each_case(tmp_path):
    path, case = tmp_path / "peers.json", ("words", "stream", 0.05, 3)
    PeerCache(True, path).find_best(case, lambda: {"a": [0.9, 0.5], "b": [0.8, 0.7]}, 1)
    assert PeerCache(False, path).find_best(case, None) == [0.8, 0.7, "b"]
    assert PeerCache(False, path).find_best((*case[:-1], 5), None) is None
