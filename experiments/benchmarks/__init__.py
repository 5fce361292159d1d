"""wmjax beside its peers: `python -m experiments.benchmarks --out DIR`."""
