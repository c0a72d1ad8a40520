"""Holds the CUDA kernels to budgets that need no card. docs/cuda.md says what each one means."""
