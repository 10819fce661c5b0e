"""The operations, and the records that say more about a node than its operation does: its *detail*."""

from __future__ import annotations

from collections.abc import Hashable
from enum import IntEnum, StrEnum, auto
from typing import NamedTuple

from cuwarden.ir.types import Type
from cuwarden.isa.effects import Space


class Op(StrEnum):
    """Integer arithmetic wraps. A shift by the width or more leaves only zeros or sign bits."""

    # Leaves
    CONSTANT = auto()
    """Detail: its bits, unsigned."""
    LITERAL = auto()
    """Detail: the text of a keyword, or of a number whose bits are not known."""
    UNDEFINED = auto()
    PARAMETER = auto()
    """Detail: `Parameter`."""
    PARAMETER_ADDRESS = auto()
    """Detail: the parameter's index. PTX only."""
    SPECIAL = auto()
    """Detail: the name of a special register, such as `threadIdx.x`, or a slot that the driver fills."""
    ADDRESS = auto()
    """Detail: `Variable`."""
    PRIVATE = auto()
    """The address of a shared or local variable that no other code can name. Detail: `Private`."""
    ARGUMENT = auto()
    """What a function is entered with. Detail: the register or position. Operand: the entry."""
    REGION = auto()
    """A place in the code. Detail: the number of its first block."""
    RETURN_ADDRESS = auto()
    HOLE = auto()
    """An input of a template. Detail: what fills it."""

    # Integers and bits
    ADD = auto()
    """Of any number of terms, at most one of them a constant."""
    SCALE = auto()
    """Detail: a constant factor."""
    MULTIPLY = auto()
    DIVIDE = auto()
    """Detail, here and for `REMAINDER`, `MIN`, `MAX`, `SHIFT_RIGHT` and `EXTEND`: whether it is signed."""
    REMAINDER = auto()
    MIN = auto()
    MAX = auto()
    ABSOLUTE = auto()
    SHIFT_LEFT = auto()
    SHIFT_RIGHT = auto()
    AND = auto()
    OR = auto()
    XOR = auto()
    NOT = auto()
    """Of a predicate. That of an integer is `-1 - x`."""
    COUNT_ONES = auto()
    HIGHEST_ONE = auto()
    """Its position, or -1."""
    REVERSE = auto()
    PERMUTE = auto()
    """Bytes of two words, chosen by the nibbles of a third, as PTX's `prmt` does."""
    SIGN_FILL = auto()
    """Detail: how many low bits are kept. The highest of them fills the rest."""

    # Widths
    EXTEND = auto()
    EXTRACT = auto()
    """Detail: the first bit."""
    PACK = auto()
    """Its operands side by side, lowest first."""
    CARRY = auto()
    """Of a sum made in twice its width. Detail: `Carry`."""
    ADD_CARRY = auto()
    """A high word plus the carries out of its low word. Only templates have it."""

    # Comparisons and choices. The detail of a comparison is `Compared`.
    LESS = auto()
    EQUAL = auto()
    AT_MOST = auto()
    """For floats only, like the next two. All comparisons are false on a NaN."""
    UNEQUAL = auto()
    ORDERED = auto()
    LESS_OR_TIED = auto()
    """`a < b`, or the third operand where they are equal: the high half of a wide comparison."""
    SELECT = auto()
    PHI = auto()
    """Operands: its region, then a value for each way in."""
    RETURNED = auto()
    """A register after a call. Operands: the region, then its value at each return."""

    # Floats. The detail of the first four is `Mode`, and of the last two `Intrinsic`.
    FLOAT_ADD = auto()
    FLOAT_MULTIPLY = auto()
    FLOAT_MIN = auto()
    FLOAT_MAX = auto()
    FLOAT_NEGATE = auto()
    FLOAT_ABSOLUTE = auto()
    CONVERT = auto()
    MATH = auto()

    # Other values
    LOOKUP = auto()
    """A read of constant memory."""
    BANK = auto()
    """All that a constant bank holds."""
    WINDOW = auto()
    """An address as seen from another space. Detail: `Intrinsic`."""
    DESCRIPTOR = auto()
    GROUP = auto()
    """Operands in braces or parentheses, in PTX."""
    FIELD = auto()
    """A read of PTX's parameter space: at an address, or in a call's argument or result at an offset."""
    FILLED = auto()
    """Such an argument with a part replaced. Operands: the argument, the offset and the part."""
    RESULT = auto()
    """One of an event's results. Detail: which."""
    AWAITED = auto()
    """A register that an asynchronous operation used, after the wait for it."""
    CLOBBERED = auto()
    """A register after a call to code outside the image."""
    AFTER = auto()
    """A set of events."""
    INTRINSIC = auto()
    """Any other computation: opaque, but typed. Detail: `Intrinsic`."""

    # Events. Operands: what must come before, the guard, then the inputs, an address first. Detail: `Effect`.
    LOAD = auto()
    STORE = auto()
    ATOMIC = auto()
    COPY = auto()
    """From memory to memory, with no register between."""
    BARRIER = auto()
    """Among the threads of a block or a cluster."""
    WAIT = auto()
    """For a copy, a tensor-core operation or a memory barrier."""
    FENCE = auto()
    WARP = auto()
    TENSOR = auto()
    CALL = auto()
    SPILL = auto()
    STEERING = auto()
    """What the compiler adds to reconverge warps, to hold them back and to return."""
    OTHER = auto()


EVENTS = frozenset(list(Op)[list(Op).index(Op.LOAD) :])
ACCESSES = (Op.LOAD, Op.STORE, Op.ATOMIC, Op.COPY)
COMPARISONS = frozenset({Op.LESS, Op.EQUAL, Op.AT_MOST, Op.UNEQUAL, Op.ORDERED})
MERGES = frozenset({Op.PHI, Op.RETURNED})
"""Their operands come by way of edges, calls or returns, and may lead back to themselves."""
COMMUTATIVE = frozenset(
    (
        *(Op.ADD, Op.MULTIPLY, Op.MIN, Op.MAX, Op.AND, Op.OR, Op.XOR, Op.EQUAL, Op.UNEQUAL, Op.ORDERED),
        *(Op.FLOAT_ADD, Op.FLOAT_MULTIPLY, Op.FLOAT_MIN, Op.FLOAT_MAX, Op.AFTER),
    )
)


class Parameter(NamedTuple):
    number: int
    offset: int


class Variable(NamedTuple):
    name: str
    """One that holds across builds."""
    part: str = ""
    """What is taken of the address, such as its low word."""
    addend: int = 0

    @property
    def is_string(self) -> bool:
        """A string literal goes by its text, in quotes."""
        return self.name.startswith('"')


class Private(NamedTuple):
    space: str
    key: int | str
    """Its place among the kernel's variables of that space, or its name if another object can use that."""
    declaration: Hashable


class Carry(StrEnum):
    ONLY = auto()
    """The sum overflows at most once."""
    FIRST = auto()
    """It may overflow twice. Only the sum of the first and the second carry is known."""
    SECOND = auto()


class Compared(NamedTuple):
    type: Type
    signed: bool = False
    options: tuple[str, ...] = ()
    """Such as `ftz`."""


class Stage(StrEnum):
    ROUNDED = auto()
    FUSED = auto()
    """A product and its sum that round once, together."""
    EXACT = auto()


class Mode(NamedTuple):
    rounding: str = ""
    """As PTX spells it. Empty where none is stated, which is to nearest."""
    options: tuple[str, ...] = ()
    """Such as `ftz` and `sat`."""
    stage: Stage = Stage.ROUNDED


class Operation(StrEnum):
    """What a node does, in the terms of source code. Many operations and intrinsics can be one of these."""

    ADD = "add"
    MULTIPLY = "multiply"
    MULTIPLY_ADD = "multiply-add"
    DIVISION = "division"
    REMAINDER = "remainder"
    NEGATION = "negation"
    ABSOLUTE = "absolute value"
    MIN = "min"
    MAX = "max"
    MIN_OR_MAX = "min or max"
    SHIFT = "shift"
    AND = "and"
    OR = "or"
    XOR = "xor"
    COMPARISON = "comparison"
    SELECT = "select"
    CONVERSION = "conversion"
    SQUARE_ROOT = "square root"
    EXPONENTIAL = "exponential"
    LOGARITHM = "logarithm"
    SINE = "sin"
    COSINE = "cos"
    TANH = "tanh"
    WARP_EXCHANGE = "warp exchange"
    TENSOR_MULTIPLY = "tensor-core multiply"


class Intrinsic(NamedTuple):
    name: str
    """The mnemonic."""
    form: Hashable = None
    """All else that tells it from another: marks on operands, and which result this is."""
    operation: Operation | None = None
    floats: Type | None = None
    """The widest floats that it takes or gives."""
    rounding: str = ""
    floats_at: tuple[Type | None, Type | None] = (None, None)
    """For a conversion, the float that it takes and the one that it gives. None stands for an integer."""


class Order(IntEnum):
    WEAK = 0
    RELAXED = 1
    """Or volatile."""
    ONE_WAY = 2
    """Acquire or release."""
    BOTH_WAYS = 3
    SEQUENTIAL = 4


class Scope(IntEnum):
    NONE = 0
    BLOCK = 1
    CLUSTER = 2
    DEVICE = 3
    SYSTEM = 4


class Purpose(StrEnum):
    """What an event is part of, where its operation does not say."""

    NONE = auto()
    COPY_COMMIT = auto()
    WARPGROUP = auto()
    TENSOR_MEMORY = auto()
    WARP_BARRIER = auto()
    BLOCK_BARRIER = auto()
    """One that all the threads of a block wait at."""
    GRID_WAIT = auto()
    """For the grid that was launched before this one."""
    PROXY_FENCE = auto()
    CACHE_INVALIDATION = auto()
    """The second half of an acquire."""
    SCOREBOARD_WAIT = auto()
    """All that is left of an acquire within a block, or of a wait for tensor memory."""
    FORWARDING = auto()
    """It gives its input, which all lanes agree on."""


class Effect(NamedTuple):
    name: str
    """The mnemonic, less what makes no difference."""
    form: Hashable = None
    """All else that tells it from another."""
    family: str = ""
    """The name without the width and the read-only mark."""
    space: Space | None = None
    width: int | None = None
    """Bytes that one thread moves."""
    signed: bool = False
    """For a load that is narrower than its node."""
    plain: bool = False
    """An unordered load or store of `width` bytes at its address, and no others."""
    read_only: bool = False
    order: Order = Order.WEAK
    scope: Scope = Scope.NONE
    purpose: Purpose = Purpose.NONE
    commits: bool = False
    """A warpgroup multiply that can be waited for by itself."""
    sum_bits: int | None = None
    """Of the floats that a tensor-core multiply or an atomic adds up in."""
    is_tf32: bool = False


THREAD_AXES = ("threadIdx.x", "threadIdx.y", "threadIdx.z")
BLOCK_AXES = ("blockIdx.x", "blockIdx.y", "blockIdx.z")
BLOCK_SIZES = ("blockDim.x", "blockDim.y", "blockDim.z")
GRID_SIZES = ("gridDim.x", "gridDim.y", "gridDim.z")
LANE = "laneid"
BLOCK_IN_CLUSTER = "SR_CgaCtaId"
DRIVER_SLOT = "c["
"""How the name of a slot in a constant bank starts."""
