"""A seed past a limit is refused by that limit's name."""

import pytest

from appliance.errors import BadInput
from appliance.repos import rules
from appliance.tasks import seed


@pytest.mark.parametrize(
    ("limit", "message"), [("MAX_CHECKOUT_BYTES", "MiB in all"), ("MAX_FILES", "2 files"), ("MAX_DEPTH", "2 levels")]
)
def test_the_refusal_names_the_limit_that_was_passed(tmp_path, monkeypatch, limit, message):
    (tmp_path / "folder").mkdir()
    for name in "abc":
        (tmp_path / "folder" / name).write_text("text")
    monkeypatch.setattr(rules, limit, 2)
    with pytest.raises(BadInput, match=message):
        seed.of_folder(tmp_path)
