"""The `wmjax` command: parse, call, print. JAX is imported only once a command runs, so help is quick."""

import os
import sys
from collections.abc import Callable, Sequence

import tyro

from wmjax.cli import commands, world
from wmjax.errors import InputError


def main(arguments: Sequence[str] | None = None) -> None:
    subcommands: dict[str, Callable[..., None]] = {
        "indicators": commands.indicators,
        "world": world.world,
        "score": commands.score,
        "reconstruct": commands.reconstruct,
        "drive": commands.drive,
        "train": commands.train,
        "import": commands.import_,
        "explore": commands.explore,
        "fetch": commands.fetch,
    }
    description = "World modeling in transformers: train a taxi, drive it, and measure its inner map."
    run_guarded(
        lambda: tyro.extras.subcommand_cli_from_dict(
            subcommands, prog="wmjax", description=description, args=arguments, config=(tyro.conf.FlagCreatePairsOff,)
        )
    )


def run_script(script: Callable[..., None], arguments: Sequence[str] | None = None) -> None:
    """Call a function with its arguments taken from flags."""
    run_guarded(lambda: tyro.cli(script, args=arguments, config=(tyro.conf.FlagCreatePairsOff,)))


def run_guarded(command: Callable[[], object]) -> None:
    """Bad input ends in one line and a non-zero exit, not a traceback."""
    try:
        command()
    except InputError as error:
        sys.exit(f"wmjax: {error}")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains again on exit
        sys.exit(1)
    except OSError as error:
        sys.exit(f"wmjax: {error.filename}: {error.strerror}" if error.filename else f"wmjax: {error}")
    except RuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        sys.exit(f"wmjax: the device ran out of memory; is another program using it? ({str(error).splitlines()[0]})")
    except KeyboardInterrupt:
        print("wmjax: interrupted; files written before now are whole", file=sys.stderr)
        sys.exit(130)
