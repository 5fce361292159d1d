"""A budget of minutes or steps: how much is spent, when snapshots fall due, and how many steps to take next."""

import dataclasses

import numpy as np

from wmjax.errors import InputError, require_between

_FIRST_SNAPSHOT = 1 / 500  # of the budget


@dataclasses.dataclass(frozen=True)
class Budget:
    minutes: float | None = None
    steps: int | None = None
    snapshots: int = 0

    def __post_init__(self) -> None:
        if self.minutes is not None and self.steps is not None:
            raise InputError("give a budget in minutes or in steps, not both")
        require_between("minutes", self.minutes or 0, 0, 10**6)
        require_between("steps", self.steps or 0, 0, 2**31 - 1)

    def as_dict(self) -> dict[str, float]:
        return {unit: size for unit, size in (("minutes", self.minutes), ("steps", self.steps)) if size is not None}

    def spent(self, step: int, seconds: float) -> float:
        used, allowed = (seconds / 60, self.minutes) if self.steps is None else (step, self.steps)
        return used / allowed if allowed else 1.0

    def snapshots_due(self, step: int, seconds: float) -> int:
        """They are evenly spaced in the logarithm, and the last is the finished model."""
        first = max(_FIRST_SNAPSHOT, 1 / max(self.steps or np.inf, 1))
        return int((np.geomspace(1, first, self.snapshots) <= self.spent(step, seconds)).sum())

    def next_shares(self, step: int, seconds: float, most: int) -> list[float]:
        """The share spent before each of the next steps, up to the next snapshot or the end."""
        due, shares = self.snapshots_due(step, seconds), []
        for each in range(step, step + most):
            if self.spent(each, seconds) < 1 and self.snapshots_due(each, seconds) == due:
                shares.append(self.spent(each, seconds))
        return shares
