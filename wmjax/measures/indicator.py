"""One row of the table, and when its value may not be shown."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from wmjax.intervals import Estimate

_HIGH = 0.25  # of the way from chance to perfect; a lower value flatters no model


@dataclasses.dataclass(frozen=True)
class Indicator:
    name: str
    estimate: Estimate
    over: str  # what n counts
    layer: int | None = None
    control: str | None = None
    control_value: float | None = None
    details: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    undefined: str | None = None  # why the estimate means nothing

    def above_control(self, chance: float = 0.0, perfect: float = 1.0) -> Self:
        """`above` its own control, for one that should fail."""
        assert self.control is not None and self.control_value is not None
        return self.above(self.control, self.control_value, chance, perfect)

    def above(self, control: str, score: float, chance: float = 0.0, perfect: float = 1.0) -> Self:
        """Undefined if the value is high, and a control that should fail has a `score` about as high.

        The whole interval has to clear that score by half of its distance to the nearer end of the scale.
        """
        value, *ends, floor = (np.array([*self.estimate[:3], score]) - chance) / (perfect - chance)
        if self.undefined or value < _HIGH or min(ends) - floor > max(0, min(floor, 1 - floor)) / 2:
            return self
        return dataclasses.replace(self, undefined=f"a control that should fail ({control}) scores about as well")
