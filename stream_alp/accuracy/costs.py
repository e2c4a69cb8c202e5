"""The `costs` setting, by indices into `Settings.all_classes`."""

import numpy as np
from numpy.typing import NDArray

from stream_alp.array_types import Doubles
from stream_alp.messages.costs import list_costs
from stream_alp.settings import Settings


class CostTable:
    """Holds only the costs that are set, because groups can have many classes between them."""

    def __init__(self, settings: Settings) -> None:
        catalog = settings.class_catalog
        self._costs: dict[tuple[int, int], float] = {}
        for name, classes in catalog.indices.items():
            codes = catalog.get_codes(name)
            for (true, predicted), cost in list_costs(settings.costs, classes).items():
                self._costs[codes[true], codes[predicted]] = cost
        # Every cost that a prediction can have.
        self.levels = np.unique([0.0, 1.0, *self._costs.values()])

    def get_costs(self, actual: NDArray[np.integer], predicted: NDArray[np.integer]) -> Doubles:
        """Return the cost of each pair of class indices."""
        pairs, inverse = np.unique([actual, predicted], axis=1, return_inverse=True)
        costs = [self._costs.get((x, y), float(x != y)) for x, y in pairs.T.tolist()]
        return np.array(costs, np.float64)[inverse.ravel()]

    def get_bounds(self, predicted: NDArray[np.integer]) -> tuple[Doubles, Doubles]:
        """Return a lower and an upper bound on the cost of each prediction."""
        upper = np.ones(len(predicted))
        for (_, index), cost in self._costs.items():
            upper[(predicted == index) & (upper < cost)] = cost
        return np.zeros(len(predicted)), upper
