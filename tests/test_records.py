import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import wmjax as wm
from wmjax.records import Format

FORMAT, PATH = Format(4, oldest=2, sealed_since=3), Path("store.json")
VALUES = st.none() | st.integers() | st.floats(allow_nan=False) | st.text() | st.lists(st.integers())


@given(VALUES, VALUES)
def test_a_record_reads_back_however_it_is_laid_out_and_no_change_passes(value, other):
    written = json.loads(FORMAT.dumps({"value": value}))
    assert FORMAT.loads(json.dumps(written, sort_keys=True), PATH) == {"format": 4, "value": value}
    if other != value:
        with pytest.raises(wm.InputError, match="was altered"):
            FORMAT.loads(json.dumps(written | {"value": other}), PATH)


def test_only_a_format_from_before_the_seal_may_lack_it():
    assert FORMAT.loads('{"format": 2, "value": 7}', PATH) == {"format": 2, "value": 7}
    refused = {
        '{"format": 3}': "was altered",
        FORMAT.dumps({}).replace('"format": 4', '"format": 2'): "was altered",
        '{"format": 1}': "format 1 is older",
        '{"format": 5}': "format 5 is newer",
        '{"format": true}': "no format version",
        '{"format": 2': "not JSON",
    }
    for text, message in refused.items():
        with pytest.raises(wm.InputError, match=message):
            FORMAT.loads(text, PATH)
