"""Featurization kernels. They take object addresses, and are private to `features`.

The mixture's fast path is the only importer outside that package.
"""
