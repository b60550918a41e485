"""The model classes, their default priors, and their variables in a PyMC model."""
