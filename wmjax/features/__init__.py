"""Fitted objects that can read, steer and ablate."""

from wmjax.features.autoencoder import Autoencoder
from wmjax.features.compass import Compass
from wmjax.features.concept import Control, Probe, load_probe
from wmjax.features.contrast import Contrast
from wmjax.features.decoder import intersection
from wmjax.features.fitting import probe
from wmjax.features.interventions import Steering, Subspace
from wmjax.features.linear import Linear, SoftmaxProbe, ridge, softmax_probe
from wmjax.features.means import ClassMeans, diff_means
from wmjax.features.position import PositionCode
from wmjax.features.streaming import stream
from wmjax.features.survey import Survey, survey

__all__ = [
    "Autoencoder",
    "ClassMeans",
    "Compass",
    "Contrast",
    "Control",
    "Linear",
    "PositionCode",
    "Probe",
    "SoftmaxProbe",
    "Steering",
    "Subspace",
    "Survey",
    "diff_means",
    "intersection",
    "load_probe",
    "probe",
    "ridge",
    "softmax_probe",
    "stream",
    "survey",
]
