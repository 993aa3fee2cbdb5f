"""Bridges to other libraries. Each needs an extra, and is imported only when it is used."""
