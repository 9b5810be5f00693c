"""Walking and rebuilding graphs. Nothing here recurses, so depth costs no stack."""

import copyreg
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from symgd.compiler.graph.build import extent, fresh_axis, with_args
from symgd.compiler.graph.node import Array, Node, make

Renaming = frozenset[tuple[Node, Node]]
Memo = dict[tuple[Node, Renaming], Node]


def topological(roots: Iterable[Node], is_leaf: Callable[[Node], bool] | None = None) -> list[Node]:
    """Every node under the roots once, operands first. The walk does not enter an `is_leaf`."""
    order: list[Node] = []
    seen: set[Node] = set()
    stack: list[Any] = list(roots)[::-1]
    while stack:
        node = stack.pop()
        if node is None:  # the operands of the node below it are done
            order.append(stack.pop())
        elif node not in seen:
            seen.add(node)
            if (is_leaf and is_leaf(node)) or not node.args:
                order.append(node)
            else:
                stack += (node, None)
                stack += node.args[::-1]
    return order


def rewrite(roots: Iterable[Node], rule: Callable[[Node], Node | None]) -> list[Node]:
    """Rebuild from the leaves up. The rule sees each node with its operands already rebuilt."""
    roots = list(roots)
    done: dict[Node, Node] = {}
    for node in topological(roots):
        rebuilt = with_args(node, tuple([done[arg] for arg in node.args]))
        done[node] = rule(rebuilt) or rebuilt
    return [done[root] for root in roots]


def replace(roots: Iterable[Node], replacements: Mapping[Node, Node]) -> list[Node]:
    """Swap whole nodes for others. To swap an axis, use `substitute`."""
    roots = list(roots)
    done = dict(replacements)
    for node in topological(roots, replacements.__contains__):
        if node not in done:
            done[node] = with_args(node, tuple([done[arg] for arg in node.args]))
    return [done[root] for root in roots]


def arrays_in(roots: Iterable[Node]) -> dict[str, Array]:
    """The symbols that the roots read, by name, in order of first use."""
    return {node.attr.name: node.attr for node in topological(roots) if node.op == "load"}


def dependents(roots: Iterable[Node], names: Collection[str]) -> set[Node]:
    """The nodes under the roots whose value depends on one of the named symbols."""
    found: set[Node] = set()
    for node in topological(roots):
        if (node.op == "load" and node.attr.name in names) or not found.isdisjoint(node.args):
            found.add(node)
    return found


def substitute(root: Node, indices: Mapping[Node, Node], memo: Memo | None = None) -> Node:
    """Replace free axes by index expressions, renaming any bound axis that would capture one.

    A caller that substitutes into a growing graph passes one `memo` to keep the work linear.
    """
    done = {} if memo is None else memo
    first = (root, _restrict(frozenset(indices.items()), root))
    stack = [first]
    while stack:
        task = node, renaming = stack[-1]
        if task in done:
            stack.pop()
        elif not renaming or node in node.axes:
            done[task] = dict(renaming).get(node, node)
        else:
            bound, inner = _enter(node, renaming) if node.operation.binds else ((), renaming)
            operands = [(arg, _restrict(inner, arg)) for arg in node.args]
            waiting = [operand for operand in operands if operand not in done]
            stack.extend(waiting)
            if not waiting:
                done[task] = with_args(node, tuple(done[operand] for operand in operands), bound)
    return done[first]


def _restrict(renaming: Renaming, node: Node) -> Renaming:
    return frozenset((old, new) for old, new in renaming if old in node.axes and old is not new)


def _enter(binder: Node, renaming: Renaming) -> tuple[tuple[Node, ...], Renaming]:
    """Choose the binder's axes anew, clear of all that is free in it after the renaming."""
    taken = set(binder.axes.difference(dict(renaming)).union(*(new.axes for _, new in renaming)))
    old, bound = binder.operation.bound_axes(binder), []
    for index in old:
        bound.append(fresh_axis(extent(index), taken))
        taken.add(bound[-1])
    return tuple(bound), renaming | set(zip(old, bound, strict=True))


def _flattened(root: Node) -> tuple[Any, ...]:
    """Pickle a graph as a list, which needs no recursion, to be interned again when it is read."""
    numbers = {node: number for number, node in enumerate(topological([root]))}
    return _unflattened, ([(n.op, [numbers[arg] for arg in n.args], n.attr) for n in numbers],)


def _unflattened(rows: list[tuple[str, list[int], Any]]) -> Node:
    nodes: list[Node] = []
    for op, args, attr in rows:
        nodes.append(make(op, tuple(nodes[number] for number in args), attr))
    return nodes[-1]


copyreg.pickle(Node, _flattened)
