"""Find the fastest GEMM backend for each of a model's shapes, and prove that it is right."""

__version__ = "0.1.0"
