"""One call from a table to a fitted model, with its plots and its file."""
