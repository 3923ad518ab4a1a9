"""The last archive that was checked out of a store. Copying a blob from it is far quicker than inflating it."""

import json
import os
from contextlib import suppress
from pathlib import Path

from appliance.ids import new_id

Places = dict[str, tuple[int, int]]
"""The size and offset of each blob in an archive."""
NO_CHECKOUT: tuple[Path, Places] = Path(os.devnull), {}


class LastCheckout:
    """A cache that is not synced, so it must not outlive a crash. Racing workers at worst leave it empty."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._index = folder / "index"

    def read(self) -> tuple[Path, Places]:
        try:
            name, places = json.loads(self._index.read_bytes())
        except FileNotFoundError:
            return NO_CHECKOUT
        return self._folder / name, places

    def replace(self, archive: Path, places: Places) -> None:
        self._folder.mkdir(exist_ok=True)
        kept = self._folder / new_id("archive")
        draft = kept.with_suffix(".index")
        with suppress(OSError):
            for old in self._folder.iterdir():
                old.unlink()
            os.link(archive, kept)
            draft.write_text(json.dumps([kept.name, places]))
            draft.replace(self._index)
