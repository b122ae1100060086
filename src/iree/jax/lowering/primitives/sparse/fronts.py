"""Plans the elimination of a sparse system from its pattern alone.

The plan is multifrontal, with the fronts of a sparse QR factorisation. A front is a small dense
matrix of all the rows that could have an entry in its first columns, whichever rows were chosen as
pivots before. So partial pivoting within a front is partial pivoting in the whole matrix, and needs
no memory that the plan lacks (George and Ng). The rows that are left over go to a later front.

The right-hand side is one more column, the last of each front, so only U needs to be kept.
"""

import collections
import dataclasses
import itertools
from typing import Any, NamedTuple

import numpy as np

from iree.jax.compiler import choices
from iree.jax.lowering.primitives.registry import Unsupported
from iree.jax.lowering.primitives.sparse.known import Integers

# The columns that are eliminated together. A front's rows are padded to a multiple of this.
PANEL = 8
MOST_FACTOR_ELEMENTS = 2**28


class Front(NamedTuple):
    """A front, which eliminates its first `pivots` columns.

    It begins at `place` in the memory of U, where its first rows then stay. The others wait for a
    later front, at `waiting` on a stack. It takes in `own_rows` from the system, and then those
    that its children left. Its columns, entries and children begin at these places in their lists,
    and the last two end where the next front's begin.
    """

    pivots: Any
    rows: Any
    own_rows: Any
    width: Any
    place: Any
    waiting: Any
    columns: Any
    entries: Any
    children: Any


class Tables(NamedTuple):
    """What the kernel reads. `fronts` has a `Front` in each row, and a last row for the ends.

    `columns` has the unknown of each column of each front, and `in_parent` its column in the front
    that takes it in. `sources` has each entry's index among the matrix's values followed by the
    right-hand side, and `targets` its place in its front.
    """

    fronts: Any
    columns: Any
    in_parent: Any
    children: Any
    sources: Any
    targets: Any


class Plan(NamedTuple):
    tables: Tables
    factor_size: int
    stack_size: int
    multiplications: int


@dataclasses.dataclass
class _Draft:
    """A front as it grows. `rest` has the columns after its pivots, by their turn."""

    first: int
    rest: Any
    rows: int
    children: list[int]
    pivots: int = 1


def plan(rows: Integers, columns: Integers, size: int) -> Plan | None:
    """The plan for a matrix with these entries, or None if it is singular whatever their values."""
    if (turns := _turns(rows, columns, size)) is None:
        return None
    # The right-hand side joins the entries, and takes its turn last.
    sources = np.arange(len(rows) + size)
    rows, columns = np.r_[rows, :size], np.r_[turns[columns], np.full(size, size)]
    # A row enters at the first of its columns to be eliminated.
    entering = np.full(size, size)
    np.minimum.at(entering, rows, columns)
    row_order = np.argsort(entering, kind="stable")
    rows = np.argsort(row_order)[rows]
    order = np.argsort(rows, kind="stable")
    rows, columns, sources = rows[order], columns[order], sources[order]
    first_rows = np.searchsorted(entering[row_order], np.arange(size + 1))
    first_entries = np.searchsorted(rows, first_rows)
    drafts = _drafts(columns.tolist(), first_entries.tolist(), np.diff(first_rows).tolist())

    lists = [np.concatenate([np.arange(x.first, x.first + x.pivots), x.rest]) for x in drafts]
    firsts = np.array([x.first for x in drafts] + [size])
    pivots, heights = np.diff(firsts), np.array([x.rows for x in drafts])
    widths = np.array(list(map(len, lists)))
    strides, listed, begins = padded(widths), np.concatenate(lists), _starts(widths)
    numbers = np.arange(len(drafts))
    keys = np.repeat(numbers, widths) * (size + 1) + listed

    def column_in(front: Integers, column: Integers) -> Any:
        return np.searchsorted(keys, front * (size + 1) + column) - begins[front]

    children = np.fromiter(itertools.chain.from_iterable(x.children for x in drafts), int)
    counts, parents = [len(x.children) for x in drafts], numbers.copy()
    parents[children] = np.repeat(numbers, counts)
    homes = np.repeat(numbers, np.diff(first_entries[firsts]))
    targets = (rows - first_rows[firsts][homes]) * strides[homes] + column_in(homes, columns)
    places = _starts(pivots * strides)
    waiting, stack_size = _stacked(drafts)
    # The substitution keeps its unknowns in a row after the pivots.
    factor_size = int((places[:-1] + (heights + 1) * strides).max())
    _check_size(factor_size + stack_size)
    own_rows = np.diff(first_rows[firsts])
    shapes = (np.r_[x, 0] for x in (pivots, heights, own_rows, widths, places[:-1], waiting))
    fronts = Front._make([*shapes, begins, first_entries[firsts], _starts(counts)])
    unknowns = np.r_[np.argsort(turns), size][listed]
    in_parent = column_in(np.repeat(parents, widths), listed)
    tables = np.stack(fronts, 1), unknowns, in_parent, children, sources, targets
    work = int((pivots * heights * strides).sum())
    return Plan(Tables(*(x.astype(np.int32) for x in tables)), factor_size, stack_size, work)


def padded(width: Any) -> Any:
    return (width + (PANEL - 1)) // PANEL * PANEL


def _turns(rows: Integers, columns: Integers, size: int) -> Any:
    """When each column is eliminated, by COLAMD. None if no order of rows fills the diagonal."""
    # Only now, since importing these takes a fifth of a second.
    from scipy import sparse
    from scipy.sparse import csgraph, linalg

    places = rows.astype(np.int32), columns.astype(np.int32)
    pattern = sparse.csr_array((np.ones(len(rows)), places), (size, size))
    on_diagonal = csgraph.maximum_bipartite_matching(pattern, "row")
    if (on_diagonal < 0).any():
        return None
    # SciPy orders only as it factors. So it gets a matrix of which it drops all but the diagonal.
    pattern.data[:] = 1e-30
    nearly_identity = (pattern[on_diagonal] + sparse.eye_array(size)).tocsc()
    return linalg.spilu(nearly_identity, drop_tol=0.5, permc_spec="COLAMD").perm_c


def _drafts(columns: list[int], first_entries: list[int], entering: list[int]) -> list[_Draft]:
    """Eliminates the columns in turn. Each joins the front before it, if that saves time."""
    done: list[_Draft] = []
    waiting: dict[int, list[int]] = collections.defaultdict(list)
    front, elements = None, 0

    def close(front: _Draft) -> None:
        nonlocal elements
        front.rest = sorted(front.rest)
        if front.rows > front.pivots:
            waiting[front.rest[0]].append(len(done))
        done.append(front)
        _check_size(elements := elements + front.pivots * (front.pivots + len(front.rest)))

    for column, own_rows in enumerate(entering):
        children, rows = waiting.pop(column, []), own_rows
        rest = set(columns[first_entries[column] : first_entries[column + 1]])
        for child in (done[number] for number in children):
            rest.update(child.rest)
            rows += child.rows - child.pivots
        if front and front.rows > front.pivots and column in front.rest:
            if _is_worth_joining(front, rows, len(rest - front.rest)):
                front.rest |= rest
                front.rest.remove(column)
                front.children += children
                front.rows, front.pivots = front.rows + rows, front.pivots + 1
                continue
            rest |= front.rest
            rows += front.rows - front.pivots
            children.append(len(done))
        if front:
            close(front)
        front = _Draft(column, rest - {column}, rows, children)
    assert front
    close(front)
    return done


def _is_worth_joining(front: _Draft, more_rows: int, more_columns: int) -> bool:
    """Whether a larger front adds less work on its pivots than handing on its rows would take."""
    width = front.pivots + len(front.rest)
    growth = (front.rows + more_rows) * (width + more_columns) - front.rows * width
    handed_on = (front.rows - front.pivots) * len(front.rest)
    return front.pivots * growth <= choices.FRONT_COST + choices.HANDED_ON_COST * handed_on


def _stacked(drafts: list[_Draft]) -> tuple[list[int], int]:
    """Where the rows that each front leaves wait, and the memory that all of them need."""
    places, stack, taken, peak = [], [(-1, 0)], set(), 0
    for number, front in enumerate(drafts):
        taken.update(front.children)
        while stack[-1][0] in taken:
            stack.pop()
        places.append(top := stack[-1][1])
        if front.rows > front.pivots:
            stack.append((number, top + (front.rows - front.pivots) * len(front.rest)))
            peak = max(peak, stack[-1][1])
    return places, peak


def _starts(lengths: Any) -> Any:
    return np.r_[0, np.cumsum(lengths)]


def _check_size(elements: int) -> None:
    if elements > MOST_FACTOR_ELEMENTS:
        raise Unsupported(
            f"its factor would have more than {MOST_FACTOR_ELEMENTS:,} elements. One nearly full "
            "row makes all of it dense. Use an iterative solver of jax.scipy.sparse.linalg"
        )
