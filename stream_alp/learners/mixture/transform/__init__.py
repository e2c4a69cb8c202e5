"""The unsupervised transform from hashed features to model inputs."""
