"""Fitted objects that can read, steer and ablate."""

from wmjax.features.compass import Compass
from wmjax.features.contrast import Contrast
from wmjax.features.means import ClassMeans, diff_means, intersection
from wmjax.features.position import PositionCode
from wmjax.features.probes import Linear, SoftmaxProbe, ridge, softmax_probe
from wmjax.features.survey import Survey, survey

__all__ = [
    "ClassMeans",
    "Compass",
    "Contrast",
    "Linear",
    "PositionCode",
    "SoftmaxProbe",
    "Survey",
    "diff_means",
    "intersection",
    "ridge",
    "softmax_probe",
    "survey",
]
