"""The map that the taxi's rides imply (Vafa et al.)

Stress rides are followed on the true map, and a false street is added wherever one has no street to take. The
control is true walks with as many moves corrupted. For a rides file alone, use `wmjax reconstruct`.
"""

import pandas as pd

import wmjax as wm
from wmjax.cli.experiment import main
from wmjax.measures.reconstruction import implied_maps
from wmjax.report import Finding, figures, maps, named


def run(study: wm.Study) -> Finding:
    own, control, rate = implied_maps(study)
    figure, (left, right) = figures.panels(2, size=(4.2, 5))
    maps.draw_reconstruction(left, study.taxi.world, own, "(a) The model's stress rides")
    maps.draw_reconstruction(right, study.taxi.world, control, f"(b) True walks, {rate:.2%} of moves corrupted")
    table = pd.concat([own.assign(condition="model"), control.assign(condition="corrupted walks")])
    return Finding(named(table, study.taxi.world), figure)


if __name__ == "__main__":
    main(run)
