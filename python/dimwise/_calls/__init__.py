"""The wrapper that gives every public function names, DTensors and NumPy's spellings."""
