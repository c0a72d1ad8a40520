from dimwise._core.extension import _C


def empty_cache() -> None:
    """Gives the pages that are kept from freed CPU results back to the system.

    >>> dw.cumsum(torch.ones(1 << 23), 0)[-1].item()
    8388608.0
    >>> dw.empty_cache()
    """
    _C.drop_spare_pages()
