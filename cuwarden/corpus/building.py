"""Builds the sides of pairs, each distinct one once, and keeps the products by content and compiler."""

from __future__ import annotations

import functools
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path

from cuwarden.corpus.manifest import LAUNCH, SIDES, Recipe
from cuwarden.errors import InputError
from cuwarden.isa.arch import Arch
from cuwarden.program.cache import Cache
from cuwarden.program.module import digest
from cuwarden.program.settings import Settings
from cuwarden.program.workers import run_all
from cuwarden.toolchain import builds
from cuwarden.toolchain.builds import Product

_PARTS = ("ptx", "cubin", "metadata")
# What may bring in a file from outside the pair's folder, which a key cannot cover.
_OUTSIDE_FLAG = re.compile(r"-I|include|isystem|optf|options-file|ccbin|compiler-bindir|[/\\]")
_OUTSIDE_INCLUDE = re.compile(rb'#\s*include\s*(?:[<"](?:/|[^">\n]*\.\.)|\w)')


@dataclass(frozen=True, slots=True)
class Order:
    recipe: Recipe
    archs: tuple[Arch, ...]


@dataclass(frozen=True, slots=True)
class Built:
    products: dict[Arch, Product]
    failures: dict[Arch, str]


def build_all(orders: Sequence[Order], settings: Settings) -> list[Built]:
    """In the order given. Many pairs start from the same `before`."""
    keys = [_key(order.recipe) for order in orders]
    identities = [
        (key or order.recipe.source, order.archs, *map(order.recipe.ptx_arch, order.archs))
        for key, order in zip(keys, orders, strict=True)
    ]
    distinct = dict(zip(identities, zip(orders, keys, strict=True), strict=True))
    work = functools.partial(_build, cache=settings.cache)
    built = dict(zip(distinct, run_all(work, list(distinct.values()), settings, "building"), strict=True))
    return [built[each] for each in identities]


def write_side(folder: Path, recipe: Recipe, built: Built, arch: Arch, isa: str) -> Path:
    """Into a new folder, as `load` reads it."""
    folder.mkdir(parents=True)
    for each in (arch, *recipe.extra_archs) if isa == "sass" else (arch,):
        product = built.products[each]
        suffix, code = ("cubin", product.cubin) if isa == "sass" else ("ptx", product.ptx)
        (folder / f"{each}.{suffix}").write_bytes(code)
        if product.metadata:
            (folder / f"{each}.json").write_bytes(product.metadata)
    return folder


def _key(recipe: Recipe) -> bytes | None:
    """Of all that the build reads; None if that is not known."""
    source = recipe.source
    others = [side for side in SIDES if side != source.stem]
    try:
        files = {
            path.relative_to(source.parent).as_posix(): path.read_bytes()
            for path in sorted(source.parent.rglob("*"))
            if path.is_file() and path != source.with_name(LAUNCH)
        }
    except OSError:
        return None
    other = f"{others[0]}{source.suffix}"
    mention = rf"(?:include|import|from)\W+{others[0]}\b".encode()
    if not any(re.search(mention, text) for name, text in files.items() if name != other):
        files.pop(other, None)
    if (
        source.name not in files
        or any(map(_OUTSIDE_FLAG.search, recipe.flags))
        or any(map(_OUTSIDE_INCLUDE.search, files.values()))
    ):
        return None
    tool = builds.triton_identity() if source.suffix == ".py" else builds.nvcc_identity()
    return digest("corpus", tool, source.name, files, recipe.flags, recipe.folder, recipe.triton)


def _build(task: tuple[Order, bytes | None], cache: Cache | None) -> list[Built]:
    order, key = task
    recipe, cache = order.recipe, cache if key else None
    archs = sorted({*order.archs, *map(recipe.ptx_arch, order.archs)})
    keys = {arch: [digest(key, arch, recipe.ptx_arch(arch), part) for part in _PARTS] for arch in archs}
    stored = cache.get([each for parts in keys.values() for each in parts]) if cache else {}
    built = Built({}, {})
    for arch, parts in keys.items():
        if all(each in stored for each in parts):
            built.products[arch] = Product(*(stored[each] for each in parts))
    missing = [arch for arch in archs if arch not in built.products]
    for arch, outcome in _compile(recipe, missing, built) if missing else ():
        if isinstance(outcome, str):
            built.failures[arch] = outcome
            continue
        built.products[arch] = outcome
        if cache:
            cache.put(dict(zip(keys[arch], astuple(outcome), strict=True)))
    return [built]


def _compile(recipe: Recipe, archs: list[Arch], built: Built) -> Iterator[tuple[Arch, Product | str]]:
    """A product or the reason for none. `archs` ascend, so a virtual architecture is in `built` when needed."""
    source, where = recipe.source, recipe.source.name
    if not source.is_file():
        yield from ((arch, f"there is no {source.stem}.cu, .ptx or .py") for arch in archs)
    elif source.suffix == ".py":
        try:
            yield from zip(archs, builds.build_with_triton(source, archs, recipe.triton, where), strict=True)
        except InputError as error:
            yield from ((arch, str(error)) for arch in archs)
    else:
        for arch in archs:
            virtual = recipe.ptx_arch(arch)
            try:
                if virtual == arch:
                    yield arch, _with_nvcc(recipe, arch)
                elif virtual in built.failures:
                    yield arch, built.failures[virtual]
                else:
                    yield arch, builds.build_from_ptx(built.products[virtual].ptx, arch, recipe.flags, where)
            except InputError as error:
                yield arch, str(error)
            except OSError as error:
                yield arch, f"{where}: {error.strerror or error}"


def _with_nvcc(recipe: Recipe, arch: Arch) -> Product:
    source = recipe.source
    if not recipe.folder:
        return builds.build_with_nvcc(source.parent, source.name, arch, recipe.flags, source.name)
    with tempfile.TemporaryDirectory(prefix="cuwarden-") as scratch:
        name = f"{recipe.folder}/kernel{source.suffix}"
        shutil.copytree(source.parent, Path(scratch, recipe.folder), copy_function=shutil.copyfile)
        Path(scratch, recipe.folder).chmod(0o700)
        shutil.copyfile(source, Path(scratch, name))
        return builds.build_with_nvcc(Path(scratch), name, arch, recipe.flags, source.name)
