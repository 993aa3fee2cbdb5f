"""Pictures of results. Only `entry` may be imported without Matplotlib."""
