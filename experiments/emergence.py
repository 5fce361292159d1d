"""Emergence through training (Fig. 7, Table 16)

Every indicator at each snapshot of a run, at the layers that the finished model chose. The figure shows each as a
share of its final value. The model must have been trained with --snapshots.
"""

import wmjax as wm
from wmjax.cli.experiment import main
from wmjax.measures import emergence
from wmjax.report import Finding, figures

PANELS = {
    "(a) Navigation and localization": ["compass", "legal", "decode", "causal"],
    "(b) The position code": ["angle", "d90", "affordance"],
    "(c) Behaviour": ["next_token", "stress", "detour", "compression"],
}


def run(study: wm.Study) -> Finding:
    table = emergence.through_training(study)
    relative = emergence.relative_to_the_end(table)
    figure, axes = figures.panels(3, size=(3.6, 3.8), sharey=True)
    for ax, (title, names) in zip(axes, PANELS.items(), strict=True):
        figures.curves(ax, relative[relative.indicator.isin(names)].astype({"step": float}), "step", by="indicator")
        ax.set(title=title, xscale="log", xlabel="training step", ylim=(-0.05, 1.3))
        figures.log_ticks(ax.xaxis)
    axes[0].set_ylabel("share of the final value")
    return Finding(table, figure, {"half_way": emergence.half_way(relative)})


if __name__ == "__main__":
    main(run)
