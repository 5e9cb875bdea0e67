import os
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lesionlab
from lesionlab.errors import InputError
from lesionlab.images import scan as scan_module
from lesionlab.images.scan import scan_images


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LESIONLAB_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def paths(lesions):
    return [str(path) for path in sorted(lesions.rglob("*.jpg"))[:60]]


@pytest.fixture
def decoded_paths(monkeypatch):
    recorded_paths, decode = [], scan_module.open_image
    monkeypatch.setattr(
        scan_module, "open_image", lambda *args: recorded_paths.append(args[0]) or decode(*args)
    )
    return recorded_paths


def assert_matches_uncached_scan(scan, paths):
    expected = scan_images(paths, [24])
    assert np.array_equal(scan.images[24][:], expected.images[24][:])
    for name in ("thumbnails", "digests", "short_sides", "reasons"):
        assert np.array_equal(getattr(scan, name), getattr(expected, name))


def test_only_new_content_is_decoded(cache, paths, decoded_paths, tmp_path):
    scan_images(paths[:40], [24], cache=True)
    renamed = shutil.copy(paths[0], tmp_path / "a.jpg")
    decoded_paths.clear()
    later_paths = [renamed, str(tmp_path / "gone.jpg"), *paths[:9:-1]]
    scan = scan_images(later_paths, [24], cache=True)
    assert sorted(map(str, decoded_paths)) == paths[40:]
    assert_matches_uncached_scan(scan, later_paths)
    shutil.copy(paths[1], renamed)
    assert_matches_uncached_scan(scan_images([renamed], [24], cache=True), paths[1:2])
    assert (cache / "decoded").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("name", ["records", "keys"])
@pytest.mark.parametrize(
    "corrupt", [lambda content: content[:999], lambda content: b"", lambda content: content[::-1]]
)
def test_corrupt_store_gives_correct_results(cache, paths, name, corrupt):
    scan_images(paths, [24], cache=True)
    file = next(cache.rglob(name))
    file.write_bytes(corrupt(file.read_bytes()))
    for _ in range(2):
        assert_matches_uncached_scan(scan_images(paths, [24], cache=True), paths)


def test_concurrent_scans_remain_valid_after_the_cache_is_cleared(cache, paths):
    path_lists = [paths[:40], paths[::-1], paths[20:], paths]
    with ThreadPoolExecutor(4) as pool:
        scans = list(pool.map(lambda job_paths: scan_images(job_paths, [24], cache=True), path_lists))
    (cache / "decoded/notes.txt").write_text("a user's file")
    assert lesionlab.cache().images > 60 * 24 * 24 * 3
    assert lesionlab.cache(clear=True).images == 0
    assert [path.name for path in (cache / "decoded").iterdir()] == ["notes.txt"]
    for scan, job_paths in zip(scans, path_lists, strict=True):
        assert_matches_uncached_scan(scan, job_paths)


def test_deleting_the_keys_does_not_affect_a_running_job(cache, paths):
    running = scan_images(paths[:30], [24], cache=True)
    next(cache.rglob("keys")).unlink()
    assert_matches_uncached_scan(scan_images(paths[30:], [24], cache=True), paths[30:])
    assert_matches_uncached_scan(running, paths[:30])


def test_cache_size_limit_is_enforced(cache, paths, monkeypatch, decoded_paths):
    monkeypatch.setenv("LESIONLAB_CACHE_GIB", str(500_000 / 2**30))
    for size in (23, 24, 128):
        scan_images(paths, [size], cache=True)
        assert 0 < lesionlab.cache().images <= 500_000
    decoded_paths.clear()
    scan_images(paths, [24], cache=True)
    assert not decoded_paths
    monkeypatch.setenv("LESIONLAB_CACHE_GIB", "lots")
    with pytest.raises(InputError, match="LESIONLAB_CACHE_GIB=lots"):
        scan_images(paths, [24], cache=True)


def test_unwritable_cache_is_skipped(cache, paths):
    cache.write_text("a file")
    assert_matches_uncached_scan(scan_images(paths, [24], cache=True), paths)


def test_pickle_contains_only_the_selected_images(cache, paths):
    scan_images(paths, [24], cache=True)
    images = scan_images(paths[5:2:-1], [24], cache=True).images[24]
    assert np.array_equal(pickle.loads(pickle.dumps(images)), images[:])


def test_audit_evaluate_and_uncached_training_write_no_cache(
    cache, lesions, other_lesions, tiny_options, tmp_path
):
    lesionlab.audit(lesions, out=tmp_path / "audit")
    run = lesionlab.train(lesions, out=tmp_path / "run", epochs=1, cache=False, **tiny_options)
    lesionlab.evaluate(other_lesions, model=run, out=tmp_path / "test")
    assert not cache.exists()


def test_scan_without_cache_creates_no_named_file(cache, paths, tmp_path, monkeypatch):
    """The directories are listed while the images are in use, which is the state that a kill would leave."""
    (temporary_directory := tmp_path / "temporary").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(temporary_directory))
    scan = scan_images(paths, [24])
    assert scan.images[24][:].any()
    assert not cache.exists()
    assert os.name == "nt" or not list(temporary_directory.iterdir())
