"""The public functions, with a module for each family."""
