"""Seeded random geometries as WKT. On a small grid they touch, overlap and repeat in every way."""

import math
import random
from collections.abc import Callable

import shapely

Position = tuple[float, ...]
KINDS = ["POINT", "LINESTRING", "POLYGON", "MULTIPOINT", "MULTILINESTRING", "MULTIPOLYGON"]


class Shapes:
    """`place` gives a position, and `tag` says which of Z and M follow x and y in it."""

    def __init__(self, chance: random.Random, place: Callable[[], Position], tag: str = "") -> None:
        self.chance, self.place, self.tag = chance, place, tag

    def path(self, positions: list[Position]) -> str:
        """A list of positions in brackets."""
        return "(" + ",".join(" ".join(map(repr, position)) for position in positions) + ")"

    def ring(self) -> str:
        """Positions in order around their middle, which mostly makes a simple ring."""
        corners = [self.place() for _ in range(self.chance.randint(3, 7))]
        x, y = (sum(corner[axis] for corner in corners) / len(corners) for axis in (0, 1))
        if self.chance.random() < 0.9:
            corners.sort(key=lambda corner: math.atan2(corner[1] - y, corner[0] - x))
        if self.chance.random() < 0.5:
            corners.reverse()
        return self.path([*corners, corners[0]])

    def body(self, kind: str) -> str:
        """What follows the name of a kind."""
        if kind.startswith("MULTI"):
            return (
                "(" + ",".join(self.body(kind[5:]) for _ in range(self.chance.randint(1, 3))) + ")"
            )
        if kind == "POLYGON":
            return (
                "("
                + ",".join(self.ring() for _ in range(self.chance.choice([1, 1, 2, 2, 3])))
                + ")"
            )
        return self.path(
            [self.place() for _ in range(1 if kind == "POINT" else self.chance.randint(2, 6))]
        )

    def any(self, valid: bool = True, collections: bool = True) -> str:
        """A geometry of any kind. One in thirty is empty, though no member of a collection."""
        kind = self.chance.choice(KINDS + ["POLYGON"] + ["GEOMETRYCOLLECTION"] * collections)
        if collections and self.chance.random() < 1 / 30:
            return f"{kind} {self.tag} EMPTY"
        if kind == "GEOMETRYCOLLECTION":
            members = [self.any(valid, False) for _ in range(self.chance.randint(1, 3))]
            return f"{kind} {self.tag} ({','.join(members)})"
        while True:
            text = f"{kind} {self.tag} {self.body(kind)}"
            if not valid or shapely.from_wkt(text).is_valid:
                return text


def on_grid(chance: random.Random, tag: str = "") -> Shapes:
    """With whole coordinates from 0 to 8."""
    return Shapes(chance, lambda: tuple(chance.randint(0, 8) for _ in range(2 + len(tag))), tag)


def around(chance: random.Random, x: float, y: float, size: float) -> Shapes:
    """With any coordinates within `size` of a position."""
    return Shapes(
        chance, lambda: (x + chance.uniform(-size, size), y + chance.uniform(-size, size))
    )
