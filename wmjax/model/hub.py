"""Models on the Hugging Face hub, named as `hf:owner/name` or `hf:owner/name@revision`."""

from pathlib import Path

from wmjax.errors import InputError, from_extra

_PREFIX = "hf:"
_SMALL = ["*.json", "*.txt", "tokenizer.p*", "meta.pkl"]
# In turn, so that a repository with its weights in several forms gives just one.
_WEIGHTS = ["*.safetensors"], ["pytorch_model*.bin"], ["*.ckpt"], ["*.pt", "*.pth"]


def is_on_hub(source: Path | str) -> bool:
    return str(source).startswith(_PREFIX)


def name_on_hub(source: Path | str) -> str:
    return str(source).removeprefix(_PREFIX).rpartition("/")[2].replace("@", " at ")


def own_model(source: Path | str) -> Path:
    """A folder that `save` or `train` wrote, without what only training needs."""
    return _download(source, ["model.json", "config.json", "weights-*/*", "world/*"], [])


def foreign_model(source: Path | str) -> Path:
    """What `import_model` reads: the files at the top of the repository."""
    for patterns in _WEIGHTS:
        folder = _download(source, [*_SMALL, *patterns], ["*/*"])
        if any(path for pattern in patterns for path in folder.glob(pattern) if path.stem != "tokenizer"):
            return folder
    if (folder / "model.json").is_file():
        raise InputError(f"{source}: is a wmjax model already; name it wherever a model is wanted")
    raise InputError(f"{source}: has no file of weights at its top")


def _download(source: Path | str, allowed: list[str], ignored: list[str]) -> Path:
    """The client has its own cache, token and offline mode."""
    client = from_extra("hub", "huggingface_hub", f"{source}: fetching it")
    repository, _, revision = str(source).removeprefix(_PREFIX).partition("@")
    try:  # one file at a time, over one connection: nearly all the bytes are in one file, or in a few
        folder = client.snapshot_download(
            repository, revision=revision or None, allow_patterns=allowed, ignore_patterns=ignored, max_workers=1
        )
    except Exception as error:  # the client and its HTTP library raise many types
        cause = " ".join(str(error).split())[:300]
        raise InputError(f"{source}: could not be fetched from the hub ({type(error).__name__}: {cause})") from error
    return Path(folder)
