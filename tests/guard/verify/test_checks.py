"""Checks that are assembled here, in shapes that the rewriter does not emit too."""

import functools

import pytest

import cuwarden
from cuwarden.guard.audit import audit
from tests import nvidia
from tests.guard.builds import build
from tests.guard.verify import patching as p
from tests.guard.verify.patching import EQ, GT, NOT, PT, RZ, TRAP, Section, branch, isetp

TRAPS = ["miss", TRAP, branch("miss")]


@functools.cache
def plain(case, kind, arch="sm_80", uniform=False):
    data = build(case, arch).read_bytes()
    found = (each for each in audit(data).sites if each.kind == kind and len(each.targets) > 1)
    return data, next(each for each in found if each.register.startswith("UR") == uniform)


def chain(low, targets, to=6):
    return [isetp(to, low, each, to if at else PT) for at, each in enumerate(targets)]


def high_word(low, to=6):
    return isetp(to, low + 1, 0, to, either=True)


def standard(low, targets):
    return [*chain(low, targets), high_word(low), branch("miss", 6), ..., *TRAPS]


def checked(shape, case="fp_dev", kind="call", arch="sm_80", uniform=False, then=None):
    data, site = plain(case, kind, arch, uniform)
    section = Section(data, site.section)
    labels = section.detour(
        site.offset, shape(int(site.register.lstrip("UR")), [t.offset for t in site.targets])
    )
    if then:
        then(section, labels)
    return section.data(), site, labels[...]


def verdict(*arguments, **options):
    data, old, offset = checked(*arguments, **options)
    (site,) = (each for each in audit(data).sites if (each.section, each.offset) == (old.section, offset))
    return site


def test_moving_a_site_behind_a_check_changes_only_its_outcome():
    for case, kind in (("fp_dev", "call"), ("rec", "return"), ("direct", "return"), ("brx", "branch")):
        data, old, offset = checked(standard, case, kind)
        before, after = (
            sorted((each.function, each.exposure, each.hazards, each.targets) for each in audit(source).sites)
            for source in (plain(case, kind)[0], data)
        )
        assert after == before
        protected = [(each.offset, each.checked, each.function) for each in audit(data).sites if each.checked]
        assert protected == [(offset, True, old.function)]
        assert audit(data).summary["protected"] == 1


def test_a_uniform_target_is_checked_through_copies():
    def shape(low, targets, high=1):
        return [p.from_uniform(40, low), p.from_uniform(41, low + high), *standard(40, targets)]

    options = {"case": "sw", "kind": "branch", "arch": "sm_120", "uniform": True}
    assert verdict(shape, **options).outcome == "protected"
    assert verdict(functools.partial(shape, high=2), **options).outcome == "protectable"


SOUND = {
    "saved predicates": lambda r, ts: [
        p.p2r(40), *chain(r, ts), high_word(r), branch("miss", 6), p.r2p(40), ..., *TRAPS
    ],
    "a branch for each target": lambda r, ts: [
        isetp(5, r + 1, 0), branch("miss", 5),
        *(each for t in ts for each in (isetp(5, r, t, test=EQ), branch("go", 5))),
        *TRAPS, "go", ...,
    ],
    "the high word first": lambda r, ts: [
        isetp(4, r + 1, 0, test=EQ), *chain(r, ts), isetp(3, RZ, 0, 4, test=EQ), branch("miss", 6),
        branch("miss", 3 | NOT), ..., *TRAPS,
    ],
    "targets in registers": lambda r, ts: [
        *(each for at, t in enumerate(ts)
          for each in (p.mov(40, t), isetp(6, r, 40, 6 if at else PT, form=p.ISETP_REGISTER))),
        high_word(r), branch("miss", 6), ..., *TRAPS,
    ],
    "the high word set": lambda r, ts: [*chain(r, ts), branch("miss", 6), p.mov(r + 1, 0), ..., *TRAPS],
    "a checked copy put back": lambda r, ts: [
        p.copy(40, r), p.mov(r, 1), *chain(40, ts), high_word(r), branch("miss", 6), p.copy(r, 40), ..., *TRAPS
    ],
    "other work in between": lambda r, ts: [
        *chain(r, ts), p.mov(40, 1), isetp(2, 40, 1), high_word(r), branch("miss", 6), p.mov(41, 1), ..., *TRAPS
    ],
}  # fmt: skip

UNSOUND = {
    "no high word": lambda r, ts: [*chain(r, ts), branch("miss", 6), ..., *TRAPS],
    "another high word": lambda r, ts: [*chain(r, ts), high_word(r + 2), branch("miss", 6), ..., *TRAPS],
    "a high word of one": lambda r, ts: [
        *chain(r, ts), isetp(6, r + 1, 1, 6, either=True), branch("miss", 6), ..., *TRAPS
    ],
    "either word suffices": lambda r, ts: [*chain(r, ts), isetp(6, r + 1, 0, 6), branch("miss", 6), ..., *TRAPS],
    "another register": lambda r, ts: [*chain(r + 2, ts), high_word(r), branch("miss", 6), ..., *TRAPS],
    "a wider set": lambda r, ts: standard(r, [*ts, 0x10]),
    "a narrower set": lambda r, ts: standard(r, ts[1:]),
    "a stale predicate": lambda r, ts: [isetp(6, r, ts[0], 6), *standard(r, ts)[1:]],
    "a guarded compare": lambda r, ts: [p.guarded(isetp(6, r, ts[0]), 0), *standard(r, ts)[1:]],
    "an order for an equality": lambda r, ts: [isetp(6, r, ts[0], test=GT), *standard(r, ts)[1:]],
    "another predicate": lambda r, ts: [*chain(r, ts), high_word(r), branch("miss", 5), ..., *TRAPS],
    "the sense inverted": lambda r, ts: [*chain(r, ts), high_word(r), branch("miss", 6 | NOT), ..., *TRAPS],
    "a second condition": lambda r, ts: [
        *chain(r, ts), high_word(r), (p.field(branch(0, 6)[0], 87, 4, 0), "miss"), ..., *TRAPS
    ],
    "only if divergent": lambda r, ts: [
        *chain(r, ts), high_word(r), (branch(0, 6)[0] | 1 << 33 | RZ << 24, "miss"), ..., *TRAPS
    ],
    "predicates restored early": lambda r, ts: [
        p.p2r(40), *chain(r, ts), high_word(r), p.r2p(40), branch("miss", 6), ..., *TRAPS
    ],
    "the target written": lambda r, ts: [*standard(r, ts)[:-4], p.copy(r, 40), ..., *TRAPS],
    "the high word written": lambda r, ts: [*standard(r, ts)[:-4], p.guarded(p.copy(r + 1, 40), 0), ..., *TRAPS],
    "an unknown instruction": lambda r, ts: [*standard(r, ts)[:-4], 0x7001 | p.SLOW, ..., *TRAPS],
    "no trap": lambda r, ts: [*standard(r, ts)[:-2], p.NOP, branch("miss")],
    "a guarded trap": lambda r, ts: [*standard(r, ts)[:-2], p.guarded(TRAP, 0), branch("miss")],
    "an exit for a trap": lambda r, ts: [*standard(r, ts)[:-2], p.EXIT, *TRAPS[1:]],
    "a way on from the trap": lambda r, ts: [*standard(r, ts)[:-1], branch(...)],
    "a way out before the trap": lambda r, ts: [*standard(r, ts)[:-2], branch(0, 0), "trap", TRAP, branch("trap")],
    "a way round": lambda r, ts: [branch(..., 0), *standard(r, ts)],
    "a way in between": lambda r, ts: [
        branch("in", 0), *chain(r, ts), "in", high_word(r), branch("miss", 6), ..., *TRAPS
    ],
}  # fmt: skip


@functools.cache
def verdicts():
    """In one run, so that `nvdisasm` starts once."""
    cubins = {name: checked(shape)[0] for name, shape in (SOUND | UNSOUND).items()}
    images = audit(list(cubins.values())).images
    calls = ([site for site in image.sites if site.kind == "call"] for image in images)
    return {name: site for name, (site,) in zip(cubins, calls, strict=True)}


@pytest.mark.parametrize("name", SOUND)
def test_sound_shapes_are_protected(name):
    site = verdicts()[name]
    assert (site.outcome, site.checked, site.reason) == ("protected", True, None)


@pytest.mark.parametrize("name", UNSOUND)
def test_unsound_shapes_are_not(name):
    site = verdicts()[name]
    assert (site.outcome, site.checked) == ("protectable", False)


def test_the_reason_names_the_flaw():
    assert "0x10 pass" in verdicts()["a wider set"].reason
    assert "refuses" in verdicts()["a narrower set"].reason
    assert "64 bits" in verdicts()["no high word"].reason


def test_a_branch_from_elsewhere_past_the_check():
    def enter(section, labels):
        section[0x10] = branch(labels[...], 0)

    assert verdict(standard, then=enter).outcome == "protectable"


def _labelled(low, targets):
    return [*chain(low, targets), "inside", high_word(low), branch("miss", 6), ..., *TRAPS]


def test_a_return_address_inside_a_check():
    def aim(section, labels):
        resume = plain("fp_dev", "call")[1].offset + 16
        (at,) = (
            at
            for at, word in enumerate(section.words)
            if word & 0xFFF == 0x802 and word >> 32 & 0xFFFF == resume
        )
        section.words[at] = p.field(section.words[at], 32, 32, labels["inside"])

    assert verdict(_labelled).outcome == "protected"
    assert verdict(_labelled, then=aim).outcome == "protectable"


def test_a_jump_table_entry_inside_its_own_check():
    data, site = plain("brx", "branch")
    section, low = Section(data, site.section), int(site.register[1:])
    targets = [each.offset for each in site.targets]
    inside = 16 * (len(section.words) + len(targets))
    labels = section.detour(site.offset, _labelled(low, [inside, *targets[1:]]))
    assert labels["inside"] == inside
    data = section.data()
    record = data.index(labels[...].to_bytes(8, "little") + len(targets).to_bytes(4, "little"))
    entry = data.index(targets[0].to_bytes(4, "little"), record)
    (found,) = audit(data[:entry] + inside.to_bytes(4, "little") + data[entry + 4 :]).sites
    assert inside in [each.offset for each in found.targets]
    assert found.outcome == "protectable"


def test_a_check_does_not_vouch_for_its_own_set():
    """`direct_only` has no address, and a comparison with its offset gives it none."""
    source = """
    typedef int (*op_t)(int);
    __device__ __noinline__ int one(int a) { return a + 1; }
    __device__ __noinline__ int two(int a) { return a * 2; }
    __device__ __noinline__ int direct_only(int a) { return a * a; }
    __device__ op_t table[2] = {one, two};
    extern "C" __global__ void k(int *o, op_t *p) { o[0] = (o[3] ? *p : table[o[2] & 1])(direct_only(o[1])); }
    """
    symbols = Section(plain(source, "call")[0], 0).cubin.symbols
    (extra,) = (each.value for each in symbols if "direct_only" in each.name)
    assert verdict(standard, source).outcome == "protected"
    assert verdict(lambda r, ts: standard(r, [*ts, extra]), source).outcome == "protectable"


def test_a_moved_call_returns_to_its_old_place_in_the_graph():
    data, old, offset = checked(standard)
    graphs = [cuwarden.load(each).kernel().call_graph for each in (plain("fp_dev", "call")[0], data)]
    cfg = graphs[1].functions["k_dev"]
    (call,) = (block for block in cfg.blocks if block.last == offset)
    (edge,) = (edge for edge in cfg.edges if edge.source == call.id)
    assert (edge.kind, cfg.blocks[edge.target].first) == ("call", old.offset + 16)
    assert not cfg.loops
    for name, before in graphs[0].functions.items():
        if name != "k_dev":
            assert graphs[1].functions[name].blocks == before.blocks


def test_a_check_of_a_coarse_set_stays_a_fallback(tmp_path):
    """A bare listing does not show whose address is taken."""
    path = tmp_path / "checked.cubin"
    path.write_bytes(cuwarden.harden(build("fp_dev")).data)
    (site,) = (
        each
        for each in audit(nvidia.run("nvdisasm", "-c", path).stdout.encode()).sites
        if each.kind == "call"
    )
    assert (site.outcome, site.checked) == ("fallback", True)
