"""Programs on real data, as people in ten fields write them."""
