"""Mounted as `coral` in a grader's sandbox: the import paths that CORAL's graders use."""
