"""Files that cnn-jax writes, and the policy for replacing them."""
