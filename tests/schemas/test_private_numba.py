"""One test for each undocumented API of numba and llvmlite that we rely on. Each fails if its API moves."""

import inspect
import os
import pathlib
from unittest import mock

import numba
import numpy as np
import pytest
from llvmlite import ir
from numba import types
from numba.core.caching import FunctionCache
from numba.extending import intrinsic


def test_the_nrt_option_turns_off_the_runtime():
    """Used by `inlined` in schemas/kernels/compiled.py."""
    assert numba.njit(_nrt=False)(lambda array: array[0])(np.ones(1)) == 1
    with pytest.raises(numba.NumbaError, match="NRT"):
        numba.njit(_nrt=False)(lambda: np.ones(1).sum())()


def test_cache_files_are_named_after_the_qualified_name(tmp_path, monkeypatch):
    """Used by `cache_for` in schemas/kernels/cache.py."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))

    def loop():
        return 1

    loop.__qualname__ = "loop_0123abcd"
    dispatcher = numba.njit(cache=True)(loop)
    assert dispatcher() == 1
    assert list(pathlib.Path(dispatcher.stats.cache_path).glob("*loop_0123abcd*.nbi"))


def test_a_dispatcher_keeps_its_cache_and_that_its_files_in_attributes_that_we_can_replace(tmp_path, monkeypatch):
    """Used by `compiled` in schemas/kernels/compiled.py, and by schemas/kernels/cache.py."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    dispatcher, files = numba.njit(cache=True)(lambda x: x), mock.Mock(**{"load.return_value": None})
    cache = dispatcher._cache
    assert isinstance(cache, FunctionCache) and cache._impl.filename_base and cache._impl.locator.get_source_stamp()
    cache._cache_file = files
    assert dispatcher(1) == 1
    (key,), (saved_key, _) = files.load.call_args.args, files.save.call_args.args
    assert key == saved_key and key[:2] == ((types.int64,), dispatcher.targetctx.codegen().magic_tuple())


def test_context_make_array_gives_the_data_pointer():
    """Used by `_address` in schemas/kernels/intrinsics.py."""

    @intrinsic
    def first(_typing, array):
        def generate(context, builder, signature, arguments):
            return builder.load(context.make_array(signature.args[0])(context, builder, arguments[0]).data)

        return types.int64(array), generate

    assert numba.njit(lambda array: first(array))(np.array([42, 0])) == 42


def test_cgutils_raw_memcpy_takes_a_count_and_an_item_size():
    """Used by `copy_bytes` in schemas/kernels/intrinsics.py."""
    from numba.core.cgutils import raw_memcpy

    assert list(inspect.signature(raw_memcpy).parameters)[:5] == ["builder", "dst", "src", "count", "itemsize"]


def test_cgutils_get_or_insert_function_declares_a_function_once():
    """Used by `prefetch` in schemas/kernels/intrinsics.py."""
    from numba.core.cgutils import get_or_insert_function

    module, signature = ir.Module(), ir.FunctionType(ir.VoidType(), [])
    assert get_or_insert_function(module, signature, "f") is get_or_insert_function(module, signature, "f")
    assert [function.name for function in module.functions] == ["f"]


def test_cgutils_voidptr_t_is_a_pointer_type():
    """Used by `prefetch` in schemas/kernels/intrinsics.py."""
    from numba.core.cgutils import voidptr_t

    assert isinstance(voidptr_t, ir.PointerType)


def test_module_declare_intrinsic_takes_a_function_type():
    """Used by `_step_by_instruction` in schemas/kernels/crc.py."""
    signature = ir.FunctionType(ir.IntType(64), [ir.IntType(64)] * 2)
    declared = ir.Module().declare_intrinsic("llvm.x86.sse42.crc32.64.64", fnty=signature)
    assert (declared.name, declared.ftype) == ("llvm.x86.sse42.crc32.64.64", signature)


def test_an_external_function_is_found_in_the_c_library():
    """Used by `_read_ranges` in reader/loading/ranges.py."""
    getpid = types.ExternalFunction("getpid", types.intc())
    assert numba.njit(lambda: getpid())() == os.getpid()


def test_the_codegen_magic_tuple_ends_with_the_cpu_features():
    """Used by `_has_crc_instruction` in schemas/kernels/crc.py."""
    from numba.core.registry import cpu_target

    _triple, _cpu_name, features = cpu_target.target_context.codegen().magic_tuple()
    assert all(feature[0] in "+-" for feature in features.split(",") if feature)
