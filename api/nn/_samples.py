"""Free sizes, such as a batch's, as pairs of numbers.

Operators infer shapes from numbers alone. So each value's shape is inferred twice, with two large
samples in the place of each free size, and a size that comes out the same both times is fixed.
"""

import itertools
from typing import TypeAlias

Samples: TypeAlias = tuple[int, int]

# Every sample is a multiple of this, so that strides and reshapes divide it evenly.
_UNIT = 2**6 * 3**2 * 5 * 7
_numbers = itertools.count()
_by_name: dict[str, Samples] = {}
_labels: dict[Samples, str] = {}


def fresh() -> Samples:
    """Give a size that is related to no other."""
    number = next(_numbers)
    return _UNIT * (11 + 2 * number), _UNIT * (97 + 3 * number**2)


def named(name: str) -> Samples:
    if name not in _by_name:
        _by_name[name] = fresh()
        remember(_by_name[name], name)
    return _by_name[name]


def remember(samples: Samples, label: str) -> None:
    _labels.setdefault(samples, label)


def label_of(samples: Samples) -> str:
    return str(samples[0]) if samples[0] == samples[1] else _labels.get(samples, "?")
