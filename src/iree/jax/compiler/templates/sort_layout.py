"""Cuts the rows of a sort into blocks and runs, and shares them among workgroups."""

from dataclasses import dataclass

from iree.jax.compiler import choices
from iree.jax.compiler.ir.polynomials import Size, apply, ceil_divide
from iree.jax.compiler.templates.sort_runs import merged_at_once

# What the logarithm of a dynamic length counts as in estimates.
_TYPICAL_HALVINGS = 12


@dataclass(frozen=True)
class Layout:
    """Each of `rows` has `length` words. A vector holds `lanes`, and `radix` vectors are in use.

    A row is cut in half for each of `cuts` that is 1, which leaves `blocks`. A block is padded to
    `runs` of `run` words. A task sorts `blocks_of_task`, and a workgroup takes `tasks` in turn.
    """

    rows: Size
    length: Size
    lanes: int
    radix: int
    cuts: tuple[Size, ...]
    blocks: Size
    runs: Size
    run: Size
    blocks_of_task: Size
    tasks: Size

    @classmethod
    def of(cls, rows: Size, length: Size, itemsize: int, lanes: int, radix: int) -> "Layout":
        if isinstance(length, int):
            radix = min(radix, _power_of_two(length))
        cuts = _cuts(rows, length, itemsize, lanes)
        blocks = _atom(1 + sum(cut * 2**i for i, cut in enumerate(cuts)))
        block = apply("max", ceil_divide(length, blocks), 1)
        is_short = apply("<=", length, choices.LONGEST_NETWORK)
        # A long block fills the lanes of its tiles by itself, and shorter ones do so together.
        is_long = apply(">", block, lanes * choices.SORTED_RUN)
        runs = _rounded_up(ceil_divide(block, choices.SORTED_RUN), _either(is_long, lanes, 2))
        runs = _either(is_short, 1, runs)
        unit = max(lanes, radix)
        unit = _either(is_short, unit, max(unit, merged_at_once(lanes) // 2))
        run = _rounded_up(ceil_divide(block, runs), unit)
        together = _either(is_short, lanes, _either(is_long, 1, lanes // 2))
        together = apply("max", apply("min", together, rows), 1)
        worth_it = choices.WORKGROUP // time_of(together * runs * run, length, lanes)
        fewest = ceil_divide(ceil_divide(rows, together), choices.MOST_SORT_WORKGROUPS)
        tasks = _either(apply(">", blocks, 1), 1, apply("max", apply("max", worth_it, fewest), 1))
        return cls(rows, length, lanes, radix, cuts, blocks, runs, run, together, tasks)

    @property
    def block(self) -> Size:
        """The words of a block, with its padding."""
        return self.runs * self.run

    @property
    def workgroups(self) -> Size:
        return ceil_divide(self.rows * self.blocks, self.blocks_of_task * self.tasks)

    @property
    def sides(self) -> tuple[Size, ...]:
        """The shape of the words that merges move back and forth. A row's blocks are adjacent."""
        return (
            2,
            self.workgroups,
            _rounded_up(self.blocks_of_task * self.runs, self.lanes) * self.run,
        )

    @property
    def tiles(self) -> tuple[Size, ...]:
        """The shape of the words that networks work in."""
        longest = self.run if isinstance(self.run, int) else choices.LONGEST_NETWORK
        return self.workgroups, _power_of_two(longest), self.lanes


def time_of(words: Size, length: Size, lanes: int) -> Size:
    """How long it takes to sort so many words, in rows of some length."""
    halvings = length.bit_length() if isinstance(length, int) else _TYPICAL_HALVINGS
    return words * (halvings * choices.SORT_STEP // lanes)


def _cuts(rows: Size, length: Size, itemsize: int, lanes: int) -> tuple[Size, ...]:
    """A row is cut until its blocks fit the cache, and until threads have enough of them."""
    shortest = 2 * lanes * choices.SORTED_RUN
    if isinstance(length, int) and length <= shortest:
        return ()
    shared = apply("max", ceil_divide(rows * length, choices.FEWEST_WORKGROUPS), shortest)
    longest = apply("min", shared, choices.LARGEST_SORTED_BLOCK // itemsize)
    most = choices.MOST_DYNAMIC_CUTS
    if isinstance(length, int):
        most = ((length - 1) // shortest).bit_length()
    cuts = (apply(">", length, longest * 2**i) for i in range(most))
    return tuple(cut for cut in cuts if cut != 0)


def _either(truth: Size, then: Size, otherwise: Size) -> Size:
    return _atom(otherwise + truth * (then - otherwise))


def _atom(size: Size) -> Size:
    """A size that is not negative, in a form that products do not multiply out."""
    return apply("max", size, 0)


def _rounded_up(size: Size, unit: Size) -> Size:
    return ceil_divide(size, unit) * unit


def _power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()
