"""Measures a real appliance under its default policy. docs/performance.md has the figures."""
