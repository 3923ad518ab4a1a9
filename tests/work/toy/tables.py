from appliance.work import tables as work

TABLES = {}
INDEXES = ""
EFFECTS = {"toy.started": work.started("toy", ":script"), "toy.resumed": work.RESUMED, "toy.ended": work.ended()}
