"""The load generator: requests on a fixed schedule, never retried, from a separate process."""
