"""Recursion and depth, from no more than who calls whom."""

from __future__ import annotations

from collections.abc import Collection, Mapping

Callees = Mapping[str, Collection[str | None]]
"""None is an unresolved call, and a name that is no key lies outside the image."""


def bottom_up(calls: Callees) -> list[str]:
    """The functions that neither recurse nor call one that does, each after its callees."""
    waiting = dict.fromkeys(calls, 0)
    callers: dict[str | None, list[str]] = {name: [] for name in calls}
    for name, callees in calls.items():
        for callee in callees:
            if callee in callers:
                callers[callee].append(name)
                waiting[name] += 1
    order = [name for name, count in waiting.items() if not count]
    for name in order:
        for caller in callers[name]:
            waiting[caller] -= 1
            if not waiting[caller]:
                order.append(caller)
    return order


def deepest(calls: Callees, root: str, frames: Mapping[str, int]) -> int | None:
    """The largest sum of frames along a chain of calls from the root; None under recursion.

    An unresolved call counts as a call to any function that nothing is known to call.
    """
    order = bottom_up(calls)
    if len(order) < len(calls):
        return None
    depth: dict[str | None, int] = {}
    for name in order:
        depth[name] = frames.get(name, 0) + max((depth.get(each, 0) for each in calls[name]), default=0)
    called = {callee for callees in calls.values() for callee in callees}
    uncalled = [depth[name] for name in calls if name not in called and name != root]
    return depth[root] + (max(uncalled, default=0) if None in called else 0)
