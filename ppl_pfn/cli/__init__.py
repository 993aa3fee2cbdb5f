"""The `ppl-pfn` command."""
