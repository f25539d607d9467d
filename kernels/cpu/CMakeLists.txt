# The tuned CPU kernels.
