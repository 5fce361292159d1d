"""One row of the table, and when its value may not be shown."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

from wmjax.intervals import Estimate

_HIGH = 0.25  # of the way from chance to perfect; a lower value flatters no model
_LEAST_GAP = 0.1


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
    caveat: str | None = None  # what its reader must know, in words that follow the name

    def above_control(self, chance: float = 0.0, perfect: float = 1.0) -> Self:
        """`above` its own control, for one that should fail."""
        assert self.control is not None and self.control_value is not None
        return self.above(self.control, self.control_value, chance, perfect)

    def above(self, control: str, score: float, chance: float = 0.0, perfect: float = 1.0) -> Self:
        """Undefined if the value is high, and a control that should fail has a `score` about as high.

        To be clear of it takes half of that score's distance to the nearer end of the scale, and at least a tenth.
        """
        value, floor = ((each - chance) / (perfect - chance) for each in (self.estimate.value, score))
        if self.undefined or value < _HIGH or value - floor > max(_LEAST_GAP, min(floor, 1 - floor) / 2):
            return self
        return dataclasses.replace(self, undefined=f"a control that should fail ({control}) scores about as well")
