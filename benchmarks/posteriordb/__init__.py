"""The models of posteriordb, written in this language."""
