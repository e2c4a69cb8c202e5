import shutil

from stream_alp._native.kernel_cache import _VerifiedCacheFile


def test_a_data_file_that_holds_another_signature_is_a_miss(tmp_path):
    cache_file = _VerifiedCacheFile(str(tmp_path), "kernel", "stamp")
    cache_file.save("int", "code for int")
    cache_file.save("float", "code for float")
    shutil.copy(tmp_path / "kernel.2.nbc", tmp_path / "kernel.1.nbc")
    assert (cache_file.load("int"), cache_file.load("float")) == (None, "code for float")
