"""wmjax beside transformers, in float32: `python -m experiments.benchmarks --out DIR`."""
