"""Numba kernels that read untrusted records. Each declines a record that it cannot read."""
