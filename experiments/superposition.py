"""Superposition and affordance packing (Fig. 1b, c)

The intersection features at the decoding layer, beside as many random directions. In (c) they are taken net of
the last move, and projected on the plane that best separates the means of the largest legal-move groups.
"""

import numpy as np
import pandas as pd

import wmjax as wm
from wmjax.cli.experiment import main
from wmjax.measures import geometry
from wmjax.measures.position_code import decode_layer
from wmjax.report import Finding, figures


def run(study: wm.Study) -> Finding:
    layer = decode_layer(study)
    features = geometry.seen_features(study, layer)
    kinds = {"intersection features": features, "random directions": geometry.random_features(study, features)}
    spectrum = pd.concat(
        pd.DataFrame(
            {"condition": name, "dimensions": np.arange(len(variance)) + 1, "value": variance.cumsum() / variance.sum()}
        )
        for name, variance in zip(kinds, map(geometry.variances, kinds.values()), strict=True)
    )
    figure, (spread, angles, packing) = figures.panels(3, size=(3.8, 3.8))
    figures.curves(spread, spectrum, "dimensions", controls=["random directions"])
    spread.axhline(0.9, color="#dddddd", zorder=0)
    spread.set(title=f"(a) {len(features):,} features at layer {layer}", ylabel="share of variance")

    for (name, vectors), colour in zip(kinds.items(), (figures.BLUE, figures.GREY), strict=True):
        angles.hist(geometry.nearest_angles(vectors), bins=np.arange(0, 92, 2), color=colour, alpha=0.75, label=name)
    angles.set(title="(b) Nearest neighbours", xlabel="angle to the nearest feature (degrees)", ylabel="intersections")
    figures.legend(angles)

    table = pd.DataFrame({"intersection": np.array(study.taxi.world.ids)[study.features.places.seen], "layer": layer})
    table["nearest_angle"] = geometry.nearest_angles(features)
    try:
        members, sets, group = geometry.affordance_groups(study)
    except wm.Undefined as reason:
        packing.set_axis_off()
        packing.text(0, 0.5, f"(c) Undefined: {reason}", wrap=True)
        return Finding(table, figure, {"spectrum": spectrum})

    packed = geometry.packed_features(study, layer)
    largest = np.argsort(-np.bincount(group), kind="stable")[: len(figures.COLOURS)]
    names = np.array([" ".join(np.array(study.taxi.world.moves)[legal]) or "none" for legal in sets])
    means = np.stack([packed[group == each].mean(axis=0) for each in largest])
    points = packed @ np.linalg.svd(means - means.mean(axis=0), full_matrices=False)[2][:2].T
    for each, marker in zip(largest, "os^DvP", strict=False):
        packing.plot(*points[group == each].T, marker, label=names[each], alpha=0.8)
    packing.set(title="(c) Packing by legal moves", xlabel="first axis (residual units)", ylabel="second axis")
    figures.legend(packing, ncols=3)

    grouped = {"legal_moves": names[group], "nearest_group_is_own": geometry.nearest_is_own(packed, group)}
    return Finding(table.join(pd.DataFrame(grouped, index=np.flatnonzero(members))), figure, {"spectrum": spectrum})


if __name__ == "__main__":
    main(run)
