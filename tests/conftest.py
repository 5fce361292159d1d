import os
import shutil
import tempfile
from pathlib import Path

import jax
import pytest
from hypothesis import settings

import wmjax as wm
from wmjax.cli import main

from .builders import random_taxi

# One new cache for a run's workers and their subprocesses, so that each program compiles once.
os.environ["XDG_CACHE_HOME"] = os.environ.setdefault("WMJAX_TEST_CACHE", tempfile.mkdtemp(prefix="wmjax-tests-"))
wm.runtime.cache_compilations()
# The workers fill the cores, so that NumPy's and PyTorch's own threads would spin, waiting for each other.
os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")
# What the runner asks of XLA for its jobs, here for everything: even the long tests mostly compile.
os.environ["XLA_FLAGS"] = f"--xla_backend_optimization_level=1 {os.environ.get('XLA_FLAGS', '')}"
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


LONG_WORK = ["experiments", "docs", "known_answers", "flattery", "explorer", "failures", "training", "manhattan"]


def pytest_collection_modifyitems(items):
    """The slowest files start first, so that neither worker is left with one at the end."""
    slow = ["h100_table", "benchmarks", "h100", *LONG_WORK, "scale", "transformers"]
    place = {f"test_{name}": index for index, name in enumerate(slow)}
    items.sort(key=lambda item: place.get(item.path.stem, len(slow)))


def optimise(wanted):
    """Most tests run tiny models, for which optimising the machine code takes longer than running it."""
    jax.config.update("jax_disable_most_optimizations", not wanted)
    os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = str(not wanted)  # for subprocesses


@pytest.fixture(scope="module", autouse=True)
def long_work(request):
    optimise(long := request.path.stem.removeprefix("test_") in LONG_WORK)
    return long


@pytest.fixture
def short_work(long_work):
    """For a tiny model in a file of long work."""
    optimise(False)
    yield
    optimise(long_work)


@pytest.fixture
def long_test(long_work):
    """For long work in a file of tiny models."""
    optimise(True)
    yield
    optimise(long_work)


@pytest.fixture
def compiled(caplog):
    """Counts compilations by the start of their name. `jax.log_compiles` would miss those in other threads."""
    jax.config.update("jax_log_compiles", True)
    yield lambda name: sum(f"Compiling jit({name}" in record.getMessage() for record in caplog.records)
    jax.config.update("jax_log_compiles", False)


@pytest.fixture(scope="session")
def town():
    return wm.island(100, seed=3)


@pytest.fixture(scope="session", params=["gpt2", "rotary"])
def either_taxi(request, town):
    return random_taxi(town, request.param)


@pytest.fixture(scope="session")
def taxi(town):
    return random_taxi(town, "gpt2")


@pytest.fixture(scope="session")
def demo():
    return wm.load("demo")


@pytest.fixture(scope="session")
def real_data():
    """Other people's files, which the project cannot ship. BUILD_NOTES.md says what the folder holds."""
    folder = Path(os.environ.get("WMJAX_TEST_DATA", "missing"))
    if not (folder / "manhattan").is_dir():
        pytest.skip("WMJAX_TEST_DATA does not name the real data")
    return folder.resolve()


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("chromium is not installed")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def visit(browser):
    """Opens a file offline. The test fails if the page has an error, logs anything or asks for another file."""
    contexts, problems = [], []

    def opened(path, address="", width=1280, height=720, **options):
        contexts.append(browser.new_context(viewport={"width": width, "height": height}, offline=True, **options))
        page = contexts[-1].new_page()
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda message: problems.append(message.text))
        page.on("request", lambda request: request.url.startswith("file:") or problems.append(request.url))
        page.goto(path.as_uri() + address)
        return page

    yield opened
    for context in contexts:
        context.close()
    assert not problems


@pytest.fixture
def command(capsys):
    """Run a command in this process and give its standard output."""

    def run(*arguments):
        capsys.readouterr()
        main([str(argument) for argument in arguments])
        return capsys.readouterr().out

    return run


@pytest.fixture
def refusal(command):
    """The one line with which a command exits."""

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            command(*arguments)
        assert isinstance(stop.value.code, str) and "\n" not in stop.value.code
        return stop.value.code

    return run
