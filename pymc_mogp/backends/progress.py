"""The progress bar of every long call."""

from collections.abc import Iterable

from rich import progress


def track[T](items: Iterable[T], description: str, show: bool = True, total: int | None = None) -> Iterable[T]:
    """Yield `items` under a progress bar, if `show`."""
    return progress.track(items, description, total=total) if show else items
