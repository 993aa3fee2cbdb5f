"""Random programs, corpora, the training loop and export."""
