from experiments.benchmarks.compare import compare
from experiments.benchmarks.processes import set_environment
from wmjax.cli import run_script

if __name__ == "__main__":
    set_environment()
    run_script(compare)
