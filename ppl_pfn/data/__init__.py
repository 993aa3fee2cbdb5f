"""Files and frames to rows that are bound to a Program."""
