"""Resolves the class names of the `costs` setting."""

from collections.abc import Mapping

from stream_alp.messages.class_index import ClassIndex


def list_costs(
    costs: Mapping[str, Mapping[str, float]], classes: ClassIndex
) -> dict[tuple[int, int], float]:
    """Return the costs between `classes`, by the indices of the true and the predicted class.

    Any other mistake costs 1, and any other correct prediction 0.
    """
    # Without aliases: a former name may still be a class of another group.
    get_index = ClassIndex(classes.labels).get_index if costs else classes.get_index
    return {
        (true_index, predicted_index): cost
        for true, row in costs.items()
        if (true_index := get_index(true)) is not None
        for predicted, cost in row.items()
        if (predicted_index := get_index(predicted)) is not None
    }
