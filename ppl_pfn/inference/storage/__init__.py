"""Saved fits. docs/fit-files.md specifies the format, which every later release must open."""
