"""The plumbing below everything else: the compiled module, its ops, and torch's internals."""
