"""Reading a map from any of the kinds of file that hold one."""

from pathlib import Path

from wmjax.world.folder import load_world
from wmjax.world.graph import World
from wmjax.world.upstream import MAP_FILE, read_map_pickle


def read_map(source: Path | str) -> World:
    source = Path(source)
    pickled = (source / MAP_FILE).is_file() and not (source / "edges.csv").exists()
    return read_map_pickle(source) if pickled or source.suffix.lower() in (".pkl", ".pt") else load_world(source)
