"""Whether particles and predictions can be trusted. It imports no network."""
