from cnn_jax.cli import main

main()
