"""All that the gateway understands of each API's requests. tests/gateway/test_schema.py holds it to the SDKs."""
