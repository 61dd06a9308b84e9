"""Fast kernels for perceptrons and trees, and the compiler that builds them at run time."""
