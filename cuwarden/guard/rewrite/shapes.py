"""The code that is appended to a section: a check for each site, and a hook for each authenticated function."""

from __future__ import annotations

from cuwarden.binaries.elf import Relocation
from cuwarden.guard.results import Authentication
from cuwarden.guard.rewrite import encoding, record, tags
from cuwarden.guard.rewrite.encoding import PT
from cuwarden.guard.rewrite.model import Address, Hook, Options, Patch
from cuwarden.isa import word as words
from cuwarden.isa.arch import Arch

_LOW, _HIGH = 56, 57  # R_CUDA_ABS32_LO_32 and _HI_32
_ALIGNMENT = 128
_INDICES = (
    *(encoding.TID_X, encoding.TID_Y, encoding.TID_Z),
    *(encoding.CTAID_X, encoding.CTAID_Y, encoding.CTAID_Z),
)


class Appendix:
    """One section's code. Of the old instructions, only those in `moved` are replaced, each by a branch."""

    def __init__(self, code: bytes, arch: Arch, options: Options, record_symbol: int) -> None:
        self._code, self._arch, self._options = bytearray(code), arch, options
        self._record = Address(record_symbol, 0)
        self._pending = 0
        self.relocations: list[Relocation] = []
        self.moved: dict[int, int] = {}
        self.added = 0
        """Instructions, without the padding."""

    @property
    def _here(self) -> int:
        return len(self._code)

    def _word(self, offset: int) -> int:
        return int.from_bytes(self._code[offset : offset + words.SIZE], "little")

    def _put(self, offset: int, word: int) -> None:
        self._code[offset : offset + words.SIZE] = word.to_bytes(words.SIZE, "little")

    def _emit(self, *added: int) -> None:
        """Each instruction waits for the one before it."""
        for word in added:
            self._put(self._here, encoding.waiting(word, self._pending))
            self._pending = encoding.scoreboards_set(word)
            self.added += 1

    def _relocated(self, word: int, kind: int, address: Address) -> None:
        self.relocations.append(Relocation(self._here, kind, *address))
        self._emit(word)

    def _aim(self, offset: int, target: int) -> None:
        self._put(offset, encoding.aimed(self._word(offset), offset, target, self._arch))

    def _branch(self, target: int, predicate: int = PT) -> int:
        at = self._here
        self._emit(encoding.guarded(encoding.branch(), predicate))
        self._aim(at, target)
        return at

    def _open(self, offset: int, detour: int) -> None:
        """Loads and stores may still be under way, so a patch first waits for them all."""
        self._put(offset, detour)
        self._aim(offset, self._here)
        self._pending = encoding.ALL_SCOREBOARDS

    def _move(self, offset: int, word: int) -> None:
        self.moved[offset] = self._here
        self._emit(encoding.without_reuse(word))
        self._pending = 0  # whatever waited for it still does
        if (target := words.relative_target(word, offset, self._arch)) is not None:
            self._aim(self.moved[offset], target)

    def hook(self, hook: Hook) -> None:
        entry = hook.function.offset
        first = self._word(entry)
        self._open(entry, encoding.detour())
        if hook.kind is Authentication.REGISTER_COPY:
            self._emit(encoding.move(hook.keeper, hook.source))
        else:  # the function saves the old head, or the tag itself, where it would save the address's high word
            if hook.kind is Authentication.KEYED_TAG:
                self._emit(encoding.move(tags.HIGH, hook.keeper))
            self._tag(hook.keeper, hook)
        self._move(entry, first)
        self._branch(entry + words.SIZE)

    def _tag(self, to: int, hook: Hook) -> None:
        context = tags.HIGH if hook.kind is Authentication.KEYED_TAG else words.STACK_POINTER
        self._emit(*tags.tag(to, self._options.key, context))

    def check(self, patch: Patch) -> None:
        missed, (low, high), hook = patch.predicates[0], patch.target, patch.hook
        self._open(patch.place.offset, encoding.detour(patch.word))
        if patch.saved is not None:
            self._emit(encoding.save_predicates(patch.saved))
        if self._options.count:
            self._count(patch)
        if hook and hook.is_tag:
            self._untag(patch, hook)
        if words.is_uniform_form(patch.word):
            source = words.register_a(patch.word)
            self._emit(encoding.move_uniform(low, source), encoding.move_uniform(high, source + 1))
        self._compare(patch)
        if hook and hook.kind is Authentication.REGISTER_COPY:
            self._emit(encoding.registers_differ_or(missed, low, hook.keeper, missed))
        elif hook:
            assert patch.value is not None
            self._emit(encoding.registers_differ_or(missed, patch.value, words.RZ, missed))
        test = self._branch(self._here, missed)
        onwards = self._here
        if patch.saved is not None:
            self._emit(encoding.restore_predicates(patch.saved))
        self._move(patch.place.offset, encoding.unconditional(patch.word))
        miss = self._here
        self._aim(test, miss)
        if self._options.detect:
            self._report(patch, onwards)
        else:
            self._emit(encoding.trap())
        self._branch(onwards if self._options.detect else miss)

    def _compare(self, patch: Patch) -> None:
        missed, (low, high), so_far = patch.predicates[0], patch.target, PT
        for offset in patch.offsets or ():
            self._emit(encoding.differs_and(missed, low, offset, so_far))
            so_far = missed
        for address in patch.addresses:
            carried = patch.predicates[1]
            self._relocated(encoding.differs_and(carried, low, 0), _LOW, address)
            self._relocated(encoding.pair_differs_and(missed, high, 0, so_far, carried), _HIGH, address)
            so_far = missed
        if not patch.addresses:
            self._emit(encoding.differs_or(missed, high, 0, so_far))

    def _untag(self, patch: Patch, hook: Hook) -> None:
        """Leaves zero in `value` if the tag matches, pops the chain, and gives the address its high word back."""
        assert patch.value is not None
        self._tag(patch.value, hook)
        self._emit(encoding.xor(patch.value, patch.value, hook.keeper))
        if hook.kind is Authentication.KEYED_TAG:
            self._emit(encoding.move(hook.keeper, tags.HIGH))
        restore, other = encoding.move_number(tags.HIGH, 0), patch.predicates[0]
        if not patch.addresses:
            self._emit(restore)
        for number, address in enumerate(patch.addresses):
            if number:
                self._relocated(encoding.differs_and(other, tags.LOW, 0), _LOW, address)
            self._relocated(encoding.guarded(restore, other, True) if number else restore, _HIGH, address)

    def _point_to_record(self, patch: Patch) -> tuple[int, int]:
        assert patch.pointer is not None and patch.value is not None
        self._relocated(encoding.move_number(patch.pointer, 0), _LOW, self._record)
        self._relocated(encoding.move_number(patch.pointer + 1, 0), _HIGH, self._record)
        if encoding.needs_descriptor(self._arch):
            self._emit(encoding.load_descriptor(patch.descriptor, self._arch))
        self._emit(encoding.move_number(patch.value, 1))
        return patch.pointer, patch.value

    def _count(self, patch: Patch) -> None:
        pointer, value = self._point_to_record(patch)
        self._emit(encoding.move_number(value + 1, 0))
        self._emit(encoding.add_64(pointer, record.CHECKS, value, patch.descriptor, self._arch))

    def _report(self, patch: Patch, onwards: int) -> None:
        """The thread that takes the count from zero fills in the rest."""
        (pointer, value), later = self._point_to_record(patch), patch.predicates[0]

        def store(offset: int, source: int = value) -> int:
            return encoding.store(pointer, offset, source, patch.descriptor, self._arch)

        self._emit(encoding.fetch_add(value, pointer, patch.descriptor, self._arch))
        self._emit(encoding.differs_and(later, value, 0))
        self._branch(onwards, later)
        self._emit(encoding.move_number(value, patch.place.offset), store(record.SITE))
        self._emit(encoding.move_number(value, patch.place.section), store(record.SECTION))
        self._emit(store(record.TARGET, patch.target[0]), store(record.TARGET + 4, patch.target[1]))
        for number, special in enumerate(_INDICES):
            self._emit(encoding.read_special(value, special), store(record.THREAD + 4 * number))

    def finish(self) -> bytes:
        """Ends the section as ptxas does, with at least 128 bytes of padding for the instruction prefetch."""
        end = self._here
        self._put(end, encoding.idle())
        self._aim(end, end)
        padding = (_ALIGNMENT + -self._here % _ALIGNMENT) // words.SIZE
        return bytes(self._code) + encoding.nop().to_bytes(words.SIZE, "little") * padding
