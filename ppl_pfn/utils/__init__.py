"""Files, processes, threads and messages."""
