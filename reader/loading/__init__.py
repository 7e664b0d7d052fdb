"""Brings a window's blocks into memory, and verifies them.

Compiled loops read whatever they can. Any block that they cannot read or verify goes to the plain `ShardReader`, which
also reads object stores, decompresses, and words every error.
"""
