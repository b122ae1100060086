"""Functions to give a chat as tools. The oracle imports them too."""

from typing import Any, Literal


def weather(city: str, unit: str = "C", days: int | None = None) -> float:
    """Tells the temperature.

    It may be <wrong>.

    Args:
        city: Such as Zürich,
            or Bern.
        unit: The scale. (choices: ["C", "F"])
        days: How far ahead.

    Returns:
        The degrees.
    """


def plot(
    points: list[tuple[float, float]],
    style: Literal["line", "dots"],
    title: str | int,
    sizes: dict[str, bool] | Any,
):
    """Draws points.

    Args:
        points: Pairs.
        style: How they look.
        title: What is above them.
        sizes: Which are large.
    """


def now():
    """Tells the time."""


ALL = [weather, plot, now, {"type": "function", "function": {"name": "given"}}]
