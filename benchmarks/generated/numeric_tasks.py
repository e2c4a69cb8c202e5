"""Simulated exam results, with the shape of the London schools data and none of its rows."""

import numpy as np

from stream_alp.features import encode_features
from stream_alp.messages.records import DatasetRow

SCHOOL_COUNT = 139
# A gamma distribution with a mean of 110 pupils.
SIZE_SHAPE, SIZE_SCALE, MIN_SIZE = 5, 22, 20
SCHOOL_OFFSET_STD = 0.3
NOISE_STD = 0.8
# The mean frequency of each category, and its mean effect on the score.
BAND_FREQUENCIES, BAND_EFFECTS = (0.25, 0.55, 0.2), (0.85, 0.0, -0.65)
GROUP_FREQUENCIES = (0.5, 0.15, 0.07, 0.06, 0.05, 0.04, 0.04, 0.03, 0.03, 0.02, 0.01)
GROUP_EFFECTS = (0.0, -0.15, 0.25, 0.1, 0.4, 0.3, -0.05, 0.2, 0.45, 0.0, 0.15)


def generate_schools(positive_share, slope_std):
    """Return pupils labeled by whether their score is in the top `positive_share`.

    Each school has its own offset, and its effects differ from the mean by `slope_std`.
    """
    rng = np.random.default_rng(0)
    pupils = [
        (f"school{index}", features, score)
        for index in range(SCHOOL_COUNT)
        for features, score in _generate_pupils(rng, slope_std)
    ]
    threshold = np.quantile([score for _, _, score in pupils], 1 - positive_share)
    return [
        DatasetRow(index, task, None, encode_features(features), label=bool(score > threshold))
        for index, (task, features, score) in enumerate(pupils)
    ]


def _generate_pupils(rng, slope_std):
    band_frequencies = rng.dirichlet(25 * np.array(BAND_FREQUENCIES))
    group_frequencies = rng.dirichlet(10 * np.array(GROUP_FREQUENCIES))
    band_effects = rng.normal(BAND_EFFECTS, slope_std)
    group_effects = rng.normal(GROUP_EFFECTS, slope_std)
    sex_effects = rng.normal((0.0, 0.15), slope_std)
    # Admission 0 is boys only, 1 is girls only, and 2 is mixed.
    admission, denomination = rng.choice(3, p=(0.2, 0.3, 0.5)), rng.choice(3, p=(0.65, 0.15, 0.2))
    free_meals = np.clip(rng.normal(55 - 60 * band_frequencies[0], 12), 3, 90)
    offset = rng.normal(0.1 * (denomination > 0) - 0.006 * free_meals, SCHOOL_OFFSET_STD)
    # Both percentages are constant within a school's year.
    percentages = rng.normal((free_meals, 100 * band_frequencies[0]), 3, (3, 2)).clip(1).round()
    for _ in range(max(MIN_SIZE, round(rng.gamma(SIZE_SHAPE, SIZE_SCALE)))):
        year, sex = rng.integers(3), rng.integers(2) if admission == 2 else admission
        band, group = rng.choice(3, p=band_frequencies), rng.choice(11, p=group_frequencies)
        features = {
            "free_meals_percent": float(percentages[year, 0]),
            "top_band_percent": float(percentages[year, 1]),
            **_encode_one_hot("year", year, 3),
            **_encode_one_hot("sex", sex, 2),
            **_encode_one_hot("band", band, 3),
            **_encode_one_hot("group", group, 11),
            **_encode_one_hot("admission", admission, 3),
            **_encode_one_hot("denomination", denomination, 3),
        }
        mean = offset + 0.04 * year + sex_effects[sex] + band_effects[band] + group_effects[group]
        yield features, rng.normal(mean, NOISE_STD)


def _encode_one_hot(name, category, category_count):
    return {f"{name}{index}": int(index == category) for index in range(category_count)}
