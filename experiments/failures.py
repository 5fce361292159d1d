"""The whole failure analysis and the indicator table in one folder, with an index."""

from experiments import (
    compression_failures,
    distribution_shift,
    failure_cause,
    failure_classes,
    failure_examples,
    failure_repair,
    give_up,
    write_and_noise,
)
from wmjax.cli.experiment import main

HOW = failure_classes, failure_examples, failure_cause, failure_repair, give_up
EXPERIMENTS = [script.run for script in (*HOW, write_and_noise, distribution_shift, compression_failures)]

if __name__ == "__main__":
    main(EXPERIMENTS)
