"""Reading the goal compass, and steering by it (Figs. 2b, 16)

In (b), a radius of 1 means that the net displacement follows the imposed bearing exactly, and 0 is chance. In
(c), the same origins are driven with the compass clamped north and south.
"""

import numpy as np
import pandas as pd

import wmjax as wm
from wmjax.cli.experiment import main
from wmjax.measures import navigation
from wmjax.measures.held_out import readings
from wmjax.report import Finding, figures, maps


def run(study: wm.Study) -> Finding:
    world, layer, pairs = (study.taxi.world, navigation.compass_layer(study), navigation.steering_pairs(study)[1])
    planes = {"compass": study.features.compass, "random plane": study.random_plane}
    angles = dict(zip(("compass", "random plane"), readings(study).bearings, strict=True))
    reading = pd.DataFrame(
        {"condition": name, "layer": each, **error._asdict()}
        for name, read in angles.items()
        for each, error in zip(study.layers, navigation.reading_errors(study, read), strict=True)
    )
    steering = pd.concat(
        navigation.steering_grid(study, plane, pairs, layer=[layer]).summary("alignment").assign(condition=name)
        for name, plane in planes.items()
    )

    figure, (curve, placeholder, city) = figures.panels(3, size=(3.8, 4.4))
    figures.curves(curve, reading, "layer", controls=["random plane"])
    curve.set(title="(a) Reading", ylabel="median error of the bearing (degrees)", ylim=(0, None), box_aspect=1)

    placeholder.remove()
    rose = figure.add_subplot(placeholder.get_subplotspec(), polar=True, theta_offset=np.pi / 2, theta_direction=-1)
    own, control = (steering[steering.condition == name] for name in planes)
    rose.bar(own.angle, own.value.clip(0), width=0.35, color=figures.SKY, label="compass")
    rose.bar(control.angle, control.value.clip(0), width=0.2, color=figures.GREY, label="random plane")
    long_axis = world.long_axis
    rose.plot([long_axis, long_axis, long_axis + np.pi], [1, 0, 1], "k--", linewidth=0.8, label="map's long axis")
    rose.set_xticks(np.arange(8) * np.pi / 4, wm.MOVES)
    rose.set(title=f"(b) Mean cosine to the bearing, layer {layer}", ylim=(0, 1), yticks=[0.5, 1], rlabel_position=112)
    figures.legend(rose)

    central = pairs[np.argsort(np.linalg.norm(world.metres[pairs.origin], axis=1))[:16:4]]
    maps.draw_map(city, world)
    for name, angle, colour in (("north", 0.0, figures.BLUE), ("south", np.pi, figures.VERMILION)):
        steer = planes["compass"].steer(angle, study.protocol.compass_alpha, study.protocol.compass_beta).at(layer)
        driven = wm.drive(
            study.taxi, central, edits=[steer], policy=wm.Sample(0.0), max_moves=navigation.steered_moves(study)
        )
        maps.draw_rides(city, world, driven.rides, colour, f"clamped {name}", goals=False)
    city.set_title("(c) Clamped rides")
    figures.legend(city)
    return Finding(steering.assign(angle=np.degrees(steering.angle)), figure, {"reading": reading})


if __name__ == "__main__":
    main(run)
