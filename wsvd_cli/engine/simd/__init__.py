"""What kernels are made of: vectors, exp and log, matrix products and small Cholesky factors."""
