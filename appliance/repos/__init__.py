"""Git on the host: bare repositories that no sandbox can write, fed only with checked objects."""
