"""Every experiment and the indicator table in one folder, with an index. Finished ones are skipped."""

from experiments import (
    at_goal,
    compass_ablation,
    compass_path,
    compass_steering,
    compass_strength,
    continue_commit,
    coordinates,
    emergence,
    failures,
    legal_moves,
    logit_mechanisms,
    look_back,
    map_reconstruction,
    position_by_layer,
    position_heads,
    street_map,
    street_variants,
    superposition,
    teleport_strength,
)
from wmjax.cli.experiment import main

MAP = (position_by_layer, teleport_strength, superposition, coordinates, legal_moves, map_reconstruction)
STREETS = street_map, street_variants
NAVIGATION = compass_steering, compass_strength, compass_ablation, logit_mechanisms, at_goal, continue_commit
CIRCUITS = position_heads, compass_path
EXPERIMENTS = [
    script.run for script in (*MAP, *STREETS, look_back, *NAVIGATION, *CIRCUITS, emergence)
] + failures.EXPERIMENTS

if __name__ == "__main__":
    main(EXPERIMENTS)
