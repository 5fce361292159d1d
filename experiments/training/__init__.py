"""Scripts that train the models they measure. Each takes a world, and goes on where it was stopped."""
