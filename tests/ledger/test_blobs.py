import hashlib
import json
import random
import sqlite3
from contextlib import closing

from hypothesis import given, settings
from hypothesis import strategies as st

from appliance.ledger import blobs, schema

STEPS = ("add", "add", "edit", "shorten", "same", "commit", "roll back")


@settings(max_examples=40)
@given(st.lists(st.tuples(st.sampled_from(STEPS), st.integers(0, 59)), max_size=12))
def test_each_body_of_a_conversation_comes_back_whole_whatever_came_before(steps):
    chance = random.Random(1)
    messages = [{"content": chance.randbytes(chance.randrange(2000)).hex()} for _ in range(60)]
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript(schema.STORAGE)
        for step, at in [("same", 0), *steps]:
            if step == "commit":
                database.commit()
            elif step == "roll back":
                database.rollback()
                blobs.store(database, chance.randbytes(9000))  # which takes the ids that were freed
            elif step == "shorten":
                del messages[-1]
            elif step != "same":
                messages.insert(len(messages) if step == "add" else at, {"content": chance.randbytes(1500).hex()})
            digest = blobs.store(database, body := json.dumps({"messages": messages}).encode())
            assert digest == hashlib.sha256(body).hexdigest()
            assert blobs.load(database, digest) == body
