"""The largest table that is read."""

from radharm.errors import InputError

MAX_BYTES = 4 * 2**30
MAX_CELLS = 250_000_000
MAX_COLUMNS = 50_000


def check_size(*, size: int = 0, rows: int = 0, columns: int = 0) -> None:
    """Refuse a table that is over a limit. `size` is in bytes, unpacked."""
    if size > MAX_BYTES or columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise InputError(
            f"over the limit for a table: 4 GB unpacked, {MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells"
        )
