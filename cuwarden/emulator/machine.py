"""The emulator as a device."""

from __future__ import annotations

import itertools
import struct
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from cuwarden.binaries import attributes
from cuwarden.binaries.attributes import UNBOUNDED, Attribute
from cuwarden.binaries.cubin import Cubin, read_cubin
from cuwarden.emulator import listing
from cuwarden.emulator.lanes import lowest
from cuwarden.emulator.loader import Loaded
from cuwarden.emulator.memory import (
    LOCAL_WINDOW,
    PARAMETERS,
    SHARED_WINDOW,
    STACK_TOP,
    FaultError,
    Region,
    Space,
    TrapError,
    UnknownFormError,
)
from cuwarden.emulator.program import Program
from cuwarden.emulator.scheduler import Scheduler
from cuwarden.emulator.threads import Grid, Threads, padded
from cuwarden.emulator.trace import Trace
from cuwarden.errors import InputError, UsageError
from cuwarden.isa.abi import driver_words
from cuwarden.isa.arch import Arch
from cuwarden.launch.device import Plan, Status, Step, Stop
from cuwarden.launch.launch_file import Shape
from cuwarden.program import launch_attributes
from cuwarden.program.cache import Cache

MAX_STEPS = 1_000_000
DEFAULT_STACK = 64 << 10
RESERVED_SHARED = 1024
_LANES_AT_ONCE = 4096  # beyond this, arrays leave the cache and a NumPy call gains nothing
_MOST_STACK = 512 << 10


def preload(cubins: Iterable[bytes], cache: Cache | None = None) -> None:
    """Lists many cubins with one start of `nvdisasm` for each architecture, ahead of running them."""
    sections: dict[Arch, list[bytes]] = defaultdict(list)
    for data in cubins:
        loaded = Loaded(read_cubin(data, "<bytes>"))
        sections[loaded.cubin.arch] += [loaded.code(index).data for index in loaded.addresses]
    for arch, codes in sections.items():
        listing.listed(codes, arch, cache)


def parameter_base(cubin: Cubin, section: int) -> int:
    """Where a kernel's parameters start in bank 0."""
    stated = dict(cubin.attributes(section)).get(Attribute.PARAM_CBANK)
    if stated and len(stated) == 8:
        return attributes.numbers(stated)[1] & 0xFFFF
    return driver_words(cubin.arch).parameters


class Emulator:
    survives_stop = True

    def __init__(
        self,
        plan: Plan,
        cache: Cache | None = None,
        max_steps: int = MAX_STEPS,
        program: Program | None = None,
    ) -> None:
        """`program` is that of the plan's code, where the caller has it. It serves one emulator at a time."""
        self._plan, self._max_steps = plan, max_steps
        self._program = program or Program(read_cubin(plan.code, plan.image), cache)
        self._cubin, self._loaded, self._symbols = (
            self._program.cubin,
            self._program.loaded,
            self._program.symbols,
        )
        if program:
            self._loaded.reset()
        self.trace: Trace | None = None
        """Set it to record the next launch."""
        self.fault: FaultError | None = None
        """What stopped the last launch."""
        self.threads: Threads | None = None
        """The blocks that ran last."""
        self.printed: list[str] = []
        self.warp_order = 0
        """As the scheduler's."""
        self.only_blocks: Sequence[Shape] = ()
        """Runs just these blocks of a grid."""
        self.memory = self._loaded.memory
        self.max_sweeps: int | None = None
        self.sweeps = 0
        """Like `steps`, but an instruction counts once for all the warps that ran it together."""
        self._buffers: dict[str, Region] = {}
        for name, buffer in plan.buffers.items():
            self._buffers[name] = self._loaded.memory.allocate(f"buffer {name}", buffer.initial.nbytes)
            self._buffers[name].write(buffer.initial.tobytes())
        self.steps = 0
        """Instructions executed so far, each counted once for each warp that ran it."""

    def region(self, buffer: str) -> Region:
        return self._buffers[buffer]

    def address(self, buffer: str) -> int:
        return self._buffers[buffer].base

    def read(self, buffer: str) -> bytes:
        return self._buffers[buffer].read()

    def write(self, buffer: str, data: bytes, offset: int = 0) -> None:
        _write(self._buffers[buffer], 0, self._buffers[buffer].size, data, offset)

    def symbol_address(self, symbol: str) -> int:
        """Of a function or variable."""
        address = self._loaded.symbol_address(self._symbols[symbol]) if symbol in self._symbols else None
        if address is None:
            raise UsageError(f"{self._plan.image} has no function or variable {symbol}")
        return address

    def _place(self, name: str) -> tuple[Region, int, int]:
        regions = self._loaded.regions
        if (section := self._cubin.by_name.get(name)) in regions:
            return regions[section], 0, regions[section].size
        symbol = self._cubin.symbols[self._symbols.get(name, 0)]
        if symbol.section not in regions:
            raise UsageError(f"{self._plan.image} has no variable or data section {name}")
        if symbol.value + symbol.size > regions[symbol.section].size:
            raise InputError(self._plan.image, f"damaged: variable {name} lies outside its section")
        return regions[symbol.section], symbol.value, symbol.size

    def read_variable(self, symbol: str) -> bytes:
        """A global or constant variable, or a whole section such as `.nv.constant2.kernel`."""
        region, start, size = self._place(symbol)
        return region.data[start : start + size].tobytes()

    def write_variable(self, symbol: str, data: bytes, offset: int = 0) -> None:
        _write(*self._place(symbol), data, offset)

    def _grid(self, step: Step, arguments: Sequence[bytes], kernel: int) -> Grid:
        cubin, section = self._cubin, self._cubin.symbols[kernel].section
        words, start = driver_words(cubin.arch), parameter_base(cubin, section)
        records = cubin.attributes(section)
        places = [start + offset for offset, _ in launch_attributes.parameters(records)]
        filled = {
            words.block_size: struct.pack("<3I", *step.block),
            words.grid_size: struct.pack("<3I", *step.grid),
            words.shared_window: struct.pack("<Q", SHARED_WINDOW),
            words.local_window: struct.pack("<Q", LOCAL_WINDOW),
            words.stack: struct.pack("<I", STACK_TOP),
            words.descriptor: bytes(8),
        }
        banks = self._loaded.banks(section)
        if words.dynamic_shared:
            filled[words.dynamic_shared] = struct.pack("<I", step.shared_bytes)
        if 3 in banks:
            filled[words.constant_window] = struct.pack("<Q", banks[3].base)
        known = {(at + byte) // 4 for at, data in filled.items() for byte in range(len(data))}
        filled |= zip(places, arguments, strict=True)
        # Wide loads may run past the last parameter.
        end = max(start, *(at + len(data) for at, data in filled.items()))
        bank = Region(PARAMETERS, Space.CONSTANT, 0, end + -end % 16)
        for at, data in filled.items():
            bank.write(data, at)
        least = cubin.figures.get((Attribute.MIN_STACK_SIZE, kernel), 0)
        stack = max(
            self._plan.stack_bytes or DEFAULT_STACK, 0 if least == UNBOUNDED else min(least, _MOST_STACK)
        )
        unset = frozenset(range(words.parameters // 4)) - known
        banks[0] = bank
        shared = shared_bytes(cubin, section, step.shared_bytes)
        return Grid(
            self.memory,
            banks,
            unset,
            stack + -stack % 16,
            step.block,
            shared,
            self.trace,
            self.printed,
        )

    def launch(self, step: Step, arguments: Sequence[bytes]) -> Stop | None:
        kernel, program = self._symbols[step.kernel], self._program
        grid, entry = self._grid(step, arguments, kernel), self.symbol_address(step.kernel)
        program.select(kernel)
        scheduler = Scheduler(program.fetch, program.operations, self._max_steps, self.max_sweeps)
        scheduler.warp_order = self.warp_order
        width, height, depth = step.grid
        every = ((x, y, z) for z in range(depth) for y in range(height) for x in range(width))
        blocks = iter(self.only_blocks or every)
        first_lane, self.fault = 0, None
        try:
            with np.errstate(all="ignore"):
                while some := list(itertools.islice(blocks, _LANES_AT_ONCE // padded(step.block))):
                    self.threads = threads = Threads(grid, some, entry, first_lane)
                    scheduler.run(threads)
                    first_lane += threads.count
        except FaultError as error:
            self.fault = error.with_traceback(None)  # its frames would keep all memory until a collection
            return self._stop(step, threads, error)
        except UnknownFormError as error:
            raise program.unknown(threads.address, error) from None
        finally:
            self.steps += scheduler.steps
            self.sweeps += scheduler.sweeps
        return None

    def _stop(self, step: Step, threads: Threads, error: FaultError) -> Stop:
        if error.lane is None or not threads.lanes >> error.lane & 1:
            error.lane = lowest(threads.lanes)
        status = Status.TRAPPED if isinstance(error, TrapError) else Status.FAULT
        place = self._program.describe(threads.address)
        return Stop(status, error.reason, step.kernel, *place, *threads.place(error.lane))


def shared_bytes(cubin: Cubin, section: int, dynamic: int = 0) -> int:
    """A block's shared memory. From sm_90 the section's size includes the part that is reserved."""
    static = cubin.sections[cubin.owned[section].get("shared", 0)].size
    static = max(static, RESERVED_SHARED * (cubin.arch.number >= 90))
    return static + -static % 16 + dynamic if dynamic else static


def _write(region: Region, start: int, size: int, data: bytes, offset: int) -> None:
    if not 0 <= offset <= size - len(data):
        raise UsageError(f"{len(data)} bytes at offset {offset} do not fit in {size} bytes of {region.name}")
    region.write(data, start + offset)
