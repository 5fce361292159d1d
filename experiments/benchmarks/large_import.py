"""TaxiGPT's shape with random weights, from its checkpoint to a table."""

import tempfile
from pathlib import Path

import pandas as pd

from experiments.benchmarks.processes import alone, measured
from wmjax.cli import run_script
from wmjax.files import write_text

_TABLE = "--only decode angle d90 legal stress next_token --budget 0.001"


def _measured(command: str, *arguments: object) -> dict[str, object]:
    return {"command": command, **measured(["-m", "wmjax", command, *map(str, arguments)])}


def large_import(*, world: Path, out: Path, layers: int = 48, width: int = 1600, heads: int = 25) -> None:
    """Time `import`, `drive` and `indicators`, and record their peak memory. At full size it needs 25 GB of disk.

    Args:
        world: The map, for the vocabulary.
        out: Folder for large_import.csv, and for the files in between.
        layers: Of the model.
        width: Of the model.
        heads: Of the model.
    """
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out) as name:
        scratch = Path(name)
        alone("random_checkpoint", "save", world, scratch, layers, width, heads)
        rows = [
            _measured("import", scratch / "model.ckpt", "--world", world, "--out", scratch / "taxi"),
            _measured("drive", scratch / "taxi", "--rides", 32, "--max-moves", 16, "--out", scratch / "rides.txt"),
            _measured("indicators", scratch / "taxi", *_TABLE.split(), "--out", scratch / "table"),
        ]
    write_text(out / "large_import.csv", pd.DataFrame(rows).to_csv(index=False))
    print(pd.DataFrame(rows).to_string(index=False))


if __name__ == "__main__":
    run_script(large_import)
