"""Asking servers that are often busy."""

import contextlib
import time
from collections.abc import Callable
from typing import Any

import requests
from requests.adapters import HTTPAdapter, Retry

from wmjax import progress
from wmjax.errors import InputError

ATTEMPTS = 4
PAUSE_SECONDS = 4.0  # grows with each attempt
_BUSY = 429, 502, 503, 504


class _UnfinishedError(Exception):
    """What Overpass remarked."""


def request(method: str, url: str, **options: Any) -> requests.Response:
    """A busy server is asked again, after the pause that it asks for or else a growing one."""
    retry = Retry(
        ATTEMPTS - 1,
        connect=0,
        read=False,
        other=0,
        allowed_methods=[method],
        status_forcelist=_BUSY,
        backoff_factor=PAUSE_SECONDS,
        raise_on_status=False,
    )
    try:
        with requests.Session() as session:
            for scheme in ("http://", "https://"):
                session.mount(scheme, HTTPAdapter(max_retries=retry))
            answer = session.request(method, url, headers={"User-Agent": "wmjax"}, **options)
    except requests.RequestException as error:
        cause = f"{type(error).__name__}); check the connection"
    else:
        if answer.ok:
            return answer
        remedy = "the server is busy, so try later" if answer.status_code in _BUSY else "check the address"
        cause = f"HTTP {answer.status_code}); {remedy}"
    raise InputError(f"{url}: the download failed ({cause}, or name a mirror")


def ask_overpass[Answer](source: str, ask: Callable[[dict[str, Any]], Answer]) -> Answer:
    """Overpass reports a timeout as HTTP 200, with a `remark` beside what it has found so far.

    `ask` gets the hooks of requests that notice this, and is called again if they do.
    """
    for attempt in range(ATTEMPTS):
        time.sleep(attempt * PAUSE_SECONDS)
        try:
            return ask({"response": _require_finished})
        except _UnfinishedError as error:
            cause = f"{source}: Overpass did not finish the query ({error})"
        if attempt + 1 < ATTEMPTS:
            progress.console.print(f"{cause}; asking again")
    raise InputError(f"{cause}, in {ATTEMPTS} attempts; try later, or another server")


def _require_finished(answer: requests.Response, **_: Any) -> None:
    with contextlib.suppress(ValueError, KeyError, TypeError):  # whoever asked will say what else is wrong
        remark = " ".join(str(answer.json()["remark"]).split())
        if remark and not remark.startswith("runtime remark"):  # as opposed to 'runtime error'
            raise _UnfinishedError(remark[:200])
