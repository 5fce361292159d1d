"""Ride batches, their true states, the random-walk dataset, the ideal driver and the text format."""

from wmjax.rides.batch import END, FIRST_NODE, IMPOSSIBLE, N_ACTIONS, Rides, vocabulary_size
from wmjax.rides.state import Outcome, State, count_outcomes, follow, outcomes
from wmjax.rides.text import format_rides, read_pairs, read_rides, write_rides
from wmjax.rides.walks import Split, random_walks

__all__ = [
    "END",
    "FIRST_NODE",
    "IMPOSSIBLE",
    "N_ACTIONS",
    "Outcome",
    "Rides",
    "Split",
    "State",
    "count_outcomes",
    "follow",
    "format_rides",
    "outcomes",
    "random_walks",
    "read_pairs",
    "read_rides",
    "vocabulary_size",
    "write_rides",
]
