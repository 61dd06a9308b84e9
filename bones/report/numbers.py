"""Numbers as a table shows them."""


def significant(value: float) -> str:
    """Three digits, or two with an exponent where that is shorter."""
    if value == 0 or 100 <= abs(value) < 1e7:
        return f"{value:.0f}"
    return f"{value:#.3g}".rstrip(".") if 0.001 <= abs(value) < 100 else f"{value:.1e}"


def abbreviated(value: float) -> str:
    """A count in three digits, with k, M or G, and past those with an exponent."""
    if value >= 1e12:
        return f"{value:.1e}"
    for suffix, size in (("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if value >= size:
            return f"{value / size:.3g}{suffix}" if value < 999.5 * size else f"{value / size:.0f}{suffix}"
    return f"{value:.3g}" if value < 999.5 else "1k"
