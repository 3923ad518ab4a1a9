"""Work whose cost depends on untrusted input runs here: in limited processes that hold no keys.

    changed = await workers.run(store.changed, before, after)

The function is one that can be imported, or a method of an object that pickles. Its result comes back as data and is
checked against its return annotation. Cancelling the call kills the worker. Like asyncio's threads, the pool is one
for the process.
"""

from appliance.workers.confinement import BULK, ORDINARY, QUICK, Folders, Limits
from appliance.workers.dispatch import Pool, charge_to
from appliance.workers.wire import TooCostly

__all__ = ["BULK", "ORDINARY", "QUICK", "Folders", "Limits", "TooCostly", "charge_to", "pool", "run", "stream"]

pool = Pool()
run = pool.run
stream = pool.stream
