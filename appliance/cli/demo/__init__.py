"""`appliance demo`."""
