"""Running numba and LLVM code: compiling, caching and chaining native calls."""
