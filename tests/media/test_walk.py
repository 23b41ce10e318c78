import pytest

from uavdet.files import walk_files


def make(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def walked(root, **options):
    return [path.relative_to(root).as_posix() for path in walk_files(root, **options)]


def test_files_come_by_name_without_hidden_or_skipped_ones(tmp_path):
    make(tmp_path, "z.jpg", "b/2.jpg", "b/1.jpg", "a/c/3.jpg", ".git/x", "._z.jpg", "__MACOSX/z.jpg", "out/z.jpg")
    assert walked(tmp_path, skip=tmp_path / "out") == ["z.jpg", "a/c/3.jpg", "b/1.jpg", "b/2.jpg"]


def test_links_are_followed_and_each_folder_is_read_once(tmp_path):
    make(tmp_path, "train/day/a.jpg", "val/b.jpg", "disk/c.jpg")
    links = {"again": ".", "alias": "day", "up": "..", "day/back": "..", "more": "../disk", "more2": "../disk"}
    for name, target in links.items():
        (tmp_path / "train" / name).symlink_to(target)
    assert walked(tmp_path / "train") == ["day/a.jpg", "more/c.jpg"]


def test_a_folder_that_cannot_be_listed_is_an_error(tmp_path):
    with pytest.raises(FileNotFoundError):
        walked(tmp_path / "missing")
    errors = []
    assert walked(tmp_path / "missing", on_error=errors.append) == []
    assert len(errors) == 1
