"""Names for a module's parameter or buffer, which is looked up at each use."""

from collections.abc import Sequence
from typing import cast

from torch import Tensor

from dimwise._named.names import checked
from dimwise._named.tensor import Named, in_order_of, wrap


def named_attribute(attribute: str, names: Sequence[str | None]) -> Named:
    """A property, for the body of a module's class, that gives a parameter or buffer as a Named.

    It looks the tensor up at each use, so it follows whatever replaces that: `.to()`,
    `load_state_dict(assign=True)`, `torch.func.functional_call` and `fully_shard`. Assigning a
    Named to it replaces the tensor, with the dims in the order of `names`.

    >>> class Layer(torch.nn.Linear):
    ...     matrix = dw.named_attribute("weight", ("out", "in"))
    >>> Layer(3, 2).matrix.sizes
    {'out': 2, 'in': 3}
    """
    if not isinstance(attribute, str):
        raise TypeError(
            "named_attribute(): attribute must be the name of a parameter or buffer, such as "
            f"'weight', not a {type(attribute).__name__}"
        )
    own = checked(names, len(names))

    def get(module: object) -> Named:
        # A Module would report an AttributeError from here as if the property itself were missing.
        tensor = getattr(module, attribute, None)
        if not isinstance(tensor, Tensor):
            raise TypeError(
                f"named_attribute(): {type(module).__name__} has no tensor called {attribute!r}"
            )
        if tensor.dim() != len(own):
            raise RuntimeError(
                f"named_attribute(): {attribute!r} has {tensor.dim()} dims, but its names are {own}"
            )
        return wrap(tensor, own)

    def replace(module: object, value: Named) -> None:
        tensor = in_order_of("named_attribute()", value, own)
        if tensor is not getattr(module, attribute, None):  # `-=` assigns back the same one
            setattr(module, attribute, tensor)

    # To a type checker, it is the Named that an instance gives.
    return cast("Named", property(get, replace, doc=f"`{attribute}`, with the names {own}."))
