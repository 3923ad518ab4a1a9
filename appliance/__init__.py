"""The trusted supervisor. docs/architecture.md is the map."""
