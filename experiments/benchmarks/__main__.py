import tyro

from experiments.benchmarks.compare import compare

if __name__ == "__main__":
    tyro.cli(compare)
