"""Single-use containers that are checked against their specification before anything runs in them.

Read in this order: `spec` (what is asked for), `sandboxes` (the launch), `attest` (the check),
`live` (a running sandbox) and `guest.init` (the other end of it).
"""
