"""Parts that most commands do without, and that are slow to import."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from appliance.cli.ledger import Records


def ledger() -> "Records":
    from appliance.cli.ledger import open_ledger

    return open_ledger()
