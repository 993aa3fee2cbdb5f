"""The workflow around a fit: simulate, summarise, compare, explain, suggest, check and plot."""
