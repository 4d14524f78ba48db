"""What `check`, `rehearse` and `verify` all know of a workload. Nothing here runs it."""
