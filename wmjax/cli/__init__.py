"""The `wmjax` command: parse, call, print. JAX is imported only once a command runs, so help is quick."""

import logging
import os
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

import tyro

from wmjax.cli import commands, world
from wmjax.errors import InputError

_HUSHED = "absl", "asyncio", "matplotlib.font_manager"  # the last says so when it has no room for its cache


def main(arguments: Sequence[str] | None = None) -> None:
    subcommands: dict[str, Callable[..., None]] = {
        "indicators": commands.indicators,
        "merge": commands.merge,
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
    _hush_libraries()
    try:
        command()
        print(end="", flush=True)  # here, where a full disk is reported
    except InputError as error:
        _stop(error)
    except OSError as error:
        _give_up_on_broken_output()
        if isinstance(error, BrokenPipeError):
            sys.exit(1)
        _stop(f"{error.filename}: {error.strerror}" if error.filename else error)
    except RuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        _stop(f"the device ran out of memory; is another program using it? ({str(error).splitlines()[0]})")
    except KeyboardInterrupt:
        print("wmjax: interrupted; files written before now are whole", file=sys.stderr)
        sys.exit(130)


def _stop(reason: object) -> NoReturn:
    sys.exit(f"wmjax: {reason}".replace("\n", "\\n"))  # a file's name may hold a line break


def _give_up_on_broken_output() -> None:
    """Or Python would try again on exit, and complain."""
    try:
        print(end="", flush=True)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _hush_libraries() -> None:
    """A failure that Orbax raises, it also logs, and reports again for each read or write that was under way."""

    def report(unraisable: "sys.UnraisableHookArgs") -> None:
        if str(unraisable.exc_value) != "Event loop is closed":
            sys.__unraisablehook__(unraisable)

    sys.unraisablehook = report
    handler = logging.StreamHandler()
    handler.addFilter(lambda entry: entry.name not in _HUSHED)
    logging.basicConfig(handlers=[handler])
