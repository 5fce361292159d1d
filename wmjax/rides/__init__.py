"""Ride batches, their true states, the three datasets, the ideal driver and the text format."""

from wmjax.rides.batch import END, IMPOSSIBLE, Rides, vocabulary_size
from wmjax.rides.datasets import Split, sample_rides
from wmjax.rides.state import Outcome, State, count_outcomes, follow, outcomes
from wmjax.rides.text import format_rides, read_pairs, read_rides, write_rides

__all__ = [
    "END",
    "IMPOSSIBLE",
    "Outcome",
    "Rides",
    "Split",
    "State",
    "count_outcomes",
    "follow",
    "format_rides",
    "outcomes",
    "read_pairs",
    "read_rides",
    "sample_rides",
    "vocabulary_size",
    "write_rides",
]
