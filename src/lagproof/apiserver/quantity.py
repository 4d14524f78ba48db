"""Resource quantities, such as `250m` and `1Gi`."""

import math
import re
from fractions import Fraction

# The bounds on digits keep a hostile exponent from becoming a huge number.
_QUANTITY = re.compile(
    r"([+-]?(?:\d{1,30}\.?\d{0,30}|\.\d{1,30}))([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d{1,2})?", re.ASCII
)
_BINARY = {f"{unit}i": Fraction(1024) ** power for power, unit in enumerate("KMGTPE", 1)}
_DECIMAL = {
    unit.strip(): Fraction(1000) ** power for power, unit in enumerate("num kMGTPE", start=-3)
}


def _split(text: str) -> tuple[Fraction, str]:
    match = _QUANTITY.fullmatch(text.strip())
    if not match:
        raise ValueError("not a quantity")
    suffix = match[2] or ""
    scale = _BINARY.get(suffix) or _DECIMAL.get(suffix) or Fraction(10) ** int(suffix[1:])
    return Fraction(match[1]) * scale, suffix


def amount(text: str) -> Fraction:
    """The number that a quantity stands for. Raises ValueError."""
    return _split(text)[0]


def canonical(text: str) -> str:
    """A whole number with the largest suffix of the same family: `0.5` is `500m`."""
    value, suffix = _split(text)
    if not value:
        return "0"
    if abs(value) >= 10**21:
        raise ValueError("too large for any suffix")
    value = Fraction(math.ceil(value * 10**9), 10**9)
    units = _DECIMAL
    if suffix in _BINARY and value.denominator == 1 and abs(value) >= 1024:
        units = {"": Fraction(1)} | _BINARY
    elif suffix not in _BINARY and suffix not in _DECIMAL:
        units = {f"e{power}" if power else "": Fraction(10) ** power for power in range(-9, 19, 3)}
    unit = next(unit for unit in reversed(units) if (value / units[unit]).denominator == 1)
    return f"{value / units[unit]}{unit}"
