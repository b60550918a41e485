"""From any PyMC model to its posterior: the peak, the shape around it, and draws."""
