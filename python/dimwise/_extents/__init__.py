"""`rolling`, `expanding`, `ewm` and `groupby`: objects whose methods are statistics."""
