"""One short script for each figure or table of the paper: `python -m experiments.NAME [MODEL] --out DIR`."""
