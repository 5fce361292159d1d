import os

from experiments.benchmarks.compare import compare
from wmjax.cli import run_script

if __name__ == "__main__":
    # Each side's process inherits these: every model is local, and every compilation is timed cold.
    os.environ.update(
        HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1", WANDB_MODE="disabled", JAX_ENABLE_COMPILATION_CACHE="false"
    )
    run_script(compare)
