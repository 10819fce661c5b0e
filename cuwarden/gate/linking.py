"""What changed around the kernels: in what a linker would join to them, and in what only the host reaches."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, TypeAlias

from cuwarden.binaries.image import Image, ImageKind
from cuwarden.diff.pairing import Side
from cuwarden.program import names
from cuwarden.program.linkage import Export, KernelLinks, Kind, Linkage, StoredValue
from cuwarden.program.survey import Survey

Target: TypeAlias = tuple[ImageKind, int]
"""The images that could be linked together: those of one instruction set and architecture."""

_NO_LINKS = KernelLinks()


class _Copy(NamedTuple):
    file: str
    image: Image
    value: StoredValue


def target_of(image: Image) -> Target:
    return image.kind, image.arch.number


class Objects:
    """The images of one build for one target."""

    def __init__(self, surveys: Iterable[tuple[Image, Survey]], files: Mapping[Image, str]) -> None:
        self.surveys, self._files = dict(surveys), files
        self.linkages = [survey.linkage for survey in self.surveys.values()]

    @cached_property
    def definitions(self) -> dict[str, list[Export]]:
        """The distinct definitions of each name, in the order in which a linker meets them."""
        return _distinct((name, each) for linkage in self.linkages for name, each in linkage.exports.items())

    @cached_property
    def imports(self) -> frozenset[str]:
        return frozenset[str]().union(*(linkage.imports for linkage in self.linkages))

    @cached_property
    def unreached(self) -> frozenset[str]:
        return frozenset[str]().union(*(linkage.unreached for linkage in self.linkages))

    @cached_property
    def _offered(self) -> dict[str, list[Export]]:
        linkable = (linkage for linkage in self.linkages if linkage.linkable)
        return _distinct((name, each) for linkage in linkable for name, each in linkage.exports.items())

    def is_replaced(self, name: str, linkage: Linkage) -> bool:
        """Whether another object has a different definition for a weak or `extern __shared__` name of this one."""
        own = linkage.exports.get(name)
        return any(each != own and each.kind is not Kind.KERNEL for each in self._offered.get(name, ()))

    @cached_property
    def replaced(self) -> frozenset[str]:
        return frozenset(
            name
            for linkage in self.linkages
            for name in (
                *linkage.dynamic_shared,
                *(name for name, each in linkage.exports.items() if each.weak),
            )
            if self.is_replaced(name, linkage)
        )

    def is_overridden(self, kernel: Side) -> bool:
        """Whether linking may give the kernel another definition than the one that was analysed."""
        linkage = self.surveys[kernel.image].linkage
        return any(self.is_replaced(name, linkage) for name in self.links(kernel).replaceable)

    def links(self, kernel: Side) -> KernelLinks:
        return self.surveys[kernel.image].linkage.kernels.get(kernel.summary.index, _NO_LINKS)

    def unseen_code(self, kernel: Side) -> str | None:
        """Why the kernel may run code that its own image does not hold."""
        links = self.links(kernel)
        if links.imported_functions:
            return f"it calls {links.imported_functions[0]}, which is in another object"
        own = self.surveys[kernel.image].linkage
        if replaced := sorted(name for name in links.replaceable if self.is_replaced(name, own)):
            offered = {each.kind for name in replaced for each in self._offered[name]}
            if offered != {Kind.VARIABLE} or links.calls_pointer:
                return f"another object also defines {replaced[0]}"
        handed_in = (
            links.calls_pointer and self.is_open(kernel) and self.callbacks.keys() - own.callbacks.keys()
        )
        if kernel.summary.gaps.unknown_callee or handed_in:
            return "it has a call that may lead to another object"
        return None

    def is_open(self, kernel: Side) -> bool:
        """Whether a pointer could lead it to a function of another image, which a linked cubin's cannot."""
        return kernel.image.kind is ImageKind.PTX or self.surveys[kernel.image].linkage.linkable

    @cached_property
    def callbacks(self) -> dict[bytes, str]:
        """Those that a kernel of another image could be handed."""
        return {key: name for each in self.linkages if each.linkable for key, name in each.callbacks.items()}

    @cached_property
    def stored(self) -> dict[str, list[_Copy]]:
        """The variables of each name. Several files may each have their own."""
        found: dict[str, list[_Copy]] = {}
        for image, survey in self.surveys.items():
            for name, value in survey.stored_values.items():
                found.setdefault(name, []).append(_Copy(self._files.get(image, ""), image, value))
        return found


def objects_by_target(
    surveys: Iterable[tuple[Image, Survey]], files: Mapping[Image, str]
) -> dict[Target, Objects]:
    groups: dict[Target, list[tuple[Image, Survey]]] = {}
    for image, survey in surveys:
        groups.setdefault(target_of(image), []).append((image, survey))
    return {target: Objects(group, files) for target, group in groups.items()}


def _distinct(definitions: Iterable[tuple[str, Export]]) -> dict[str, list[Export]]:
    found: dict[str, dict[Export, None]] = {}
    for name, export in definitions:
        found.setdefault(name, {})[export] = None
    return {name: list(exports) for name, exports in found.items()}


def _only_added_or_removed(old: Sequence[Hashable], new: Sequence[Hashable]) -> bool:
    """Whether the shorter is the longer with some items left out."""
    shorter, longer = sorted((old, new), key=len)
    remaining = iter(longer)
    return all(item in remaining for item in shorter)


def _changed_copies(old: Sequence[_Copy], new: Sequence[_Copy]) -> Iterator[_Copy]:
    """Within each file that has the variable on both sides, and then among all the other files."""
    kept = {each.file for each in old} & {each.file for each in new}
    groups: dict[str | None, tuple[list[_Copy], list[_Copy]]] = {}
    for side, copies in enumerate((old, new)):
        for copy in copies:
            groups.setdefault(copy.file if copy.file in kept else None, ([], []))[side].append(copy)
    for before, after in groups.values():
        by_content = ([copy.value.by_content for copy in side] for side in (before, after))
        by_name = ([copy.value.by_name for copy in side] for side in (before, after))
        if not (_only_added_or_removed(*by_content) or _only_added_or_removed(*by_name)):
            known = {copy.value for copy in before}
            yield from [copy for copy in after if copy.value not in known] or after


class LinkChanges:
    """Between two builds, for one target."""

    def __init__(self, base: Objects, head: Objects) -> None:
        self._base, self._head = base, head

    def _changed_definitions(self) -> Iterator[str]:
        base, head = self._base, self._head
        used = base.imports | head.imports | base.replaced | head.replaced
        loose = used | base.unreached | head.unreached
        # A function that nothing here uses is also followed into a new version of its namespace.
        fresh = {names.normalise(name): name for name in head.unreached if name not in base.definitions}
        for name, old in base.definitions.items():
            if name in loose:
                new = head.definitions.get(name) or head.definitions.get(fresh.get(names.normalise(name), ""))
                if new != old and (new or name in head.imports or name in base.replaced):
                    yield name
        # The base took these from outside the build, or from nowhere.
        wanted = base.imports.union(*(linkage.dynamic_shared & head.replaced for linkage in base.linkages))
        yield from (name for name in wanted if name in head.definitions and name not in base.definitions)

    @cached_property
    def _changed_callbacks(self) -> dict[bytes, str]:
        """The new ones, if some old one is gone too. They go by digest, since they may be renamed or have no name."""
        old, new = self._base.callbacks, self._head.callbacks
        return {key: name for key, name in new.items() if key not in old} if old.keys() - new.keys() else {}

    @cached_property
    def unchecked(self) -> list[str]:
        """The changed functions and variables that only a linker, or a pointer, joins to their kernels."""
        unreached = frozenset[bytes]().union(*(each.unreached_callbacks for each in self._head.linkages))
        callbacks = (name for key, name in self._changed_callbacks.items() if key in unreached)
        return sorted({*self._changed_definitions(), *callbacks})

    @cached_property
    def changed_values(self) -> dict[str, list[Image]]:
        """The variables that start with another value, each with the head's images that have it."""
        return {
            name: images
            for name, new in self._head.stored.items()
            if (images := [each.image for each in _changed_copies(self._base.stored.get(name, ()), new)])
        }

    def changed_bindings(self) -> Iterator[tuple[str, bool]]:
        """The names that became weak or stopped being so, each with whether it is weak now."""
        for name, new in self._head.definitions.items():
            old = self._base.definitions.get(name, new)
            was_weak, is_weak = (all(each.weak for each in side) for side in (old, new))
            if was_weak != is_weak and new[0].kind is not Kind.KERNEL:
                yield name, is_weak

    def _changed_pointer(self, kernel: Side) -> str | None:
        """A changed function, or variable that holds one, that a call through a pointer may lead to."""
        own, is_open = self._head.surveys[kernel.image].linkage, self._head.is_open(kernel)
        for name, images in self.changed_values.items():
            holds_code = any(
                each.value.holds_code for side in (self._base, self._head) for each in side.stored[name]
            )
            if holds_code and any(
                image is kernel.image or (is_open and self._head.surveys[image].linkage.linkable)
                for image in images
            ):
                return name
        foreign = (name for key, name in self._changed_callbacks.items() if key not in own.callbacks)
        return next(foreign, None) if is_open else None

    def doubt(self, base: Side, head: Side) -> str | None:
        """Why two kernels may differ although all that their own images hold is the same."""
        old, new = self._base.links(base), self._head.links(head)
        if old is new is _NO_LINKS and not head.summary.imports:
            return None
        overridden = self._base.is_overridden(base) or self._head.is_overridden(head)
        if overridden and old.digest != new.digest:
            return "it changed, and uses a name that another object also defines"
        if self.unchecked and (
            overridden or head.summary.imports or (new.calls_pointer and self._head.is_open(head))
        ):
            return "it uses unlinked device code, and some of that changed"
        if (new.calls_pointer or head.summary.imports) and (name := self._changed_pointer(head)):
            return f"it may call through a pointer, and {name} changed"
        return None
