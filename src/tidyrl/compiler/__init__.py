"""Runs plain torch functions as machine code that rounds alike on every CPU.

A function is traced into a graph, differentiated, planned as kernels and emitted as LLVM IR.
Start at function.py. Nothing here knows an algorithm.
"""
