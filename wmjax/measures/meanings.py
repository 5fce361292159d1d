"""What each row of the indicator table means, in words that the tables and the docs share."""

from typing import Literal, NamedTuple

GROUPS = {
    "map": "Does the model hold the city's streets, and how does it store the intersections?",
    "localization": "Does it know where it is, and does it act on that?",
    "navigation": "Does it know which moves are open, and which way its goal lies?",
    "behaviour": "How well does it drive, judged from the outside?",
}
CONTROL_KINDS = {
    "baseline": "the same test with the part that should matter made random or wrong. A model should beat it",
    "reference": "a figure that gives the value a scale. A model need not beat it",
}
PAPER_MODELS = "shortest paths, 12×768", "noisy shortest paths, 48×1600", "random walks, 48×1600"


class Meaning(NamedTuple):
    group: str
    meaning: str
    better: Literal["higher", "lower", "neither"]
    control_kind: Literal["baseline", "reference"] | None = "baseline"
    paper: tuple[float | None, float | None, float | None] = (None, None, None)  # its Tables 13 and 15
    unit: Literal["share", "degrees", "dimensions"] = "share"
    digits: int | None = None  # of a share; by default 3

    def shown(self, value: float) -> str:
        share = f"{value:.{3 if self.digits is None else self.digits}f}"
        return {"share": share, "degrees": f"{value:.1f}°", "dimensions": f"{value:.0f}"}[self.unit]


MEANINGS = {
    "street_steer": Meaning(
        "map",
        "How often a model, edited to be at a street's start and given its move, holds the street's end.",
        "higher",
        paper=(0.082, 0.080, 0.935),
    ),
    "street_probe": Meaning(
        "map",
        "How often a linear probe names the intersection one move ahead.",
        "higher",
        "reference",
        (0.235, 0.122, 0.892),
    ),
    "angle": Meaning(
        "map",
        "Mean angle from an intersection's feature to the nearest other one. Small means crowded.",
        "neither",
        "reference",
        (35.9, 38.0, 48.1),
        "degrees",
    ),
    "d90": Meaning(
        "map",
        "Dimensions that hold 90% of the variance of the intersections' features.",
        "neither",
        "reference",
        (162, 251, 244),
        "dimensions",
    ),
    "affordance": Meaning(
        "map",
        "Share of intersections whose feature is most like those of others with the same exits.",
        "higher",
        paper=(0.410, 0.411, 0.914),
    ),
    "decode": Meaning(
        "localization",
        "Share of intersections that we can reliably read from the activations.",
        "higher",
        paper=(0.127, 0.171, 0.996),
    ),
    "causal": Meaning(
        "localization",
        "Share of intersections where a taxi, edited to believe it is there, moves towards its goal.",
        "higher",
        paper=(0.149, 0.169, 0.940),
    ),
    "causal_legal": Meaning(
        "localization",
        "Share of intersections where that edit brings a move that is legal only there.",
        "higher",
    ),
    "causal_compass": Meaning(
        "localization", "As causal, when we also point the taxi's compass from there to the goal.", "higher"
    ),
    "tracking": Meaning(
        "localization",
        "How often we read the right intersection well into a ride.",
        "higher",
        "reference",
        (0.19, 0.21, 1.00),
    ),
    "tracking_ablated": Meaning(
        "localization",
        "As tracking, with earlier positions erased. A large drop shows that it builds on them.",
        "neither",
        "reference",
        (0.09, 0.02, 0.15),
    ),
    "slips": Meaning(
        "localization",
        "Share of steps on rides to far goals at which we read a wrong intersection.",
        "lower",
        None,
        (None, None, 0.0152),
    ),
    "recovery": Meaning(
        "localization", "Share of those slips that are put right within 5 moves.", "higher", None, (None, None, 0.678)
    ),
    "probe": Meaning("localization", "How often a trained classifier reads the right intersection.", "higher"),
    "legal": Meaning(
        "navigation",
        "Share of intersections whose feature, passed to the output layer, predicts exactly their exits.",
        "higher",
        paper=(0.181, 0.223, 0.994),
    ),
    "compass": Meaning(
        "navigation",
        "Angle between a direction that we write into the compass and the way the taxi goes.",
        "lower",
        paper=(25.8, 23.2, 18.1),
        unit="degrees",
    ),
    "stress": Meaning(
        "behaviour", "Share of rides to far goals that make no illegal move.", "higher", paper=(0.717, 0.747, 0.915)
    ),
    "detour": Meaning(
        "behaviour",
        "Share of rides that still arrive when we keep forcing unlikely turns.",
        "higher",
        "reference",
        (0.000, 0.002, 0.631),
    ),
    "compression": Meaning(
        "behaviour",
        "After two routes to the same place, how often the model accepts the same continuations.",
        "higher",
        paper=(0.101, 0.054, 0.524),
    ),
    "next_token": Meaning("behaviour", "Share of steps at which the likeliest token is legal.", "higher"),
    "distinction_precision": Meaning(
        "behaviour",
        "When the model accepts a continuation at one place and not another, how often the map agrees.",
        "higher",
    ),
    "distinction_recall": Meaning(
        "behaviour",
        "When the map allows a continuation at one place and not another, how often the model agrees.",
        "higher",
    ),
    "reconstruction": Meaning(
        "behaviour", "Share of real streets in a map drawn from the model's rides.", "higher", "reference"
    ),
}
