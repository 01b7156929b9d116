"""cnn-jax beside stock Flax and PyTorch. docs/performance.md has the method and the current figures."""
