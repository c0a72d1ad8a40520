"""Named dims. `tensor` has the class, and the other modules each give it some methods."""

from dimwise._named import indexing, layout, operators, products, pytree, torch_ops  # noqa: F401
from dimwise._named.attribute import named_attribute
from dimwise._named.layout import cat, stack
from dimwise._named.names import position_of
from dimwise._named.tensor import Named, has_native_names, method

__all__ = ["Named", "cat", "has_native_names", "method", "named_attribute", "position_of", "stack"]
