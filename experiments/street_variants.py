"""Why the street tests fall short (Fig. 13)

(a) Street steering, in each way that the paper's caption can be read. A quarter of the intersections choose each
variant's layers and strength, and the rest are shown. (b) The same test, on a ride that really ends at the street's
start and keeps only some of its states. (c) The street probe against the number of its sources. The planted model has
every street, in a code of the same rank, and needs only its last state.
"""

import pandas as pd

import wmjax as wm
from wmjax.cli.experiment import main
from wmjax.measures.street_history import recovered_by_history
from wmjax.measures.street_probe import probed
from wmjax.measures.street_steer import Variant, recovered, street_ranks
from wmjax.report import Finding, figures

STRENGTHS = 1.0, 2.0, 4.0, 8.0
VARIANTS = {
    "state 0, as captioned": Variant(),
    "state 0, any strength": Variant(strengths=STRENGTHS),
    "state 0, every layer": Variant(at_every_layer=True, strengths=STRENGTHS),
    "state 0, its own means": Variant(own_means=True, strengths=STRENGTHS),
    "state 1": Variant("state 1", strengths=STRENGTHS),
    "state 1, every layer": Variant("state 1", at_every_layer=True, strengths=STRENGTHS),
    "in a real ride": Variant("mid-ride", strengths=STRENGTHS),
}
SHARES_OF_SOURCES = 0.125, 0.25, 0.5, 0.75, 1.0


def steering(study: wm.Study) -> pd.DataFrame:
    """`when_choosing` is the score by which to pick a variant. Layer 0 stands for every layer."""
    rows = []
    for name, variant in VARIANTS.items():
        ranks = street_ranks(study, variant)
        chosen = {key: ranks[key][0] for key in ("layer", "read_layer", "strength")}
        for condition, column in {"true source": "rank", "random source": "control_rank"}.items():
            score, when_choosing = (recovered(ranks[ranks.chose_layer == each], column) for each in (False, True))
            about = {"variant": name, "condition": condition, **chosen, "when_choosing": when_choosing.value}
            rows.append(about | score._asdict())
    return pd.DataFrame(rows)


def beside_a_planted_model(study: wm.Study) -> dict[str, wm.Study]:
    studies, world = {"trained": study}, study.taxi.world
    if world.has_coordinates:  # the planted model has a compass
        planted = wm.Taxi.planted(world, rank=max(2, probed(study, 1.0).dimensions), seed=study.protocol.seed)
        studies["planted"] = wm.Study(planted, study.protocol)
    return studies


def probing(studies: dict[str, wm.Study]) -> pd.DataFrame:
    rows = []
    for model, whose in studies.items():
        for found in (probed(whose, share) for share in SHARES_OF_SOURCES):
            about = {"sources": found.sources, "dimensions": found.dimensions, "layer": found.layer}
            for asked, score in {"ahead": found.onward, "current": found.current}.items():
                rows.append({"condition": f"{model}, {asked}"} | about | score._asdict())
    return pd.DataFrame(rows)


def run(study: wm.Study) -> Finding:
    steered, studies = steering(study), beside_a_planted_model(study)
    history = pd.concat(recovered_by_history(whose).assign(model=model) for model, whose in studies.items())
    probes = probing(studies)
    figure, (left, middle, right) = figures.panels(3, size=(4.5, 3.7))
    figures.dots(left, steered, "variant", "condition", list(VARIANTS), controls=["random source"])
    figures.legend(left)
    named = history.assign(condition=history.model + ", the rest " + history.replaced_by)
    figures.dots(middle, named, "kept", "condition", list(history.kept.unique()))
    figures.legend(middle)
    figures.curves(right, probes, "sources", controls=["trained, current", "planted, current"])
    left.set(title="(a) Steering", xlabel="share of streets in the top 5", xlim=(0, 1))
    middle.set(title="(b) Whole states kept", xlabel="share of streets in the top 5", xlim=(0, 1.02))
    right.set(title="(c) Probing", xlabel="sources a probe", ylabel="accuracy", ylim=(0, 1.02))
    return Finding(steered, figure, {"history": history, "probe": probes})


if __name__ == "__main__":
    main(run)
