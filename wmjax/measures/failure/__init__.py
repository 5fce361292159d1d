"""Why the taxi fails: one analysis for stress, detour and compression rides."""

from wmjax.measures.failure.classes import CLASSES, failures
from wmjax.measures.failure.code import position_code
from wmjax.measures.failure.collect import TESTS, collected
from wmjax.measures.failure.repair import repairs
from wmjax.measures.failure.traces import trace

__all__ = ["CLASSES", "TESTS", "collected", "failures", "position_code", "repairs", "trace"]
