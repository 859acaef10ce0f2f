"""Building blocks of the compiled loops: JIT compilation, SIMD vectors and matrix products."""
