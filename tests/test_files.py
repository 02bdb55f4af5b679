import os
from pathlib import Path

import pytest

from treepolicy.errors import InputError, OutputError
from treepolicy.files import check_writable, read_text, replacing, write_file


def test_a_write_that_fails_half_way_leaves_the_old_file_and_no_draft(tmp_path):
    write_file("a.txt", "old")
    with pytest.raises(OutputError, match="No space left"), replacing("a.txt") as file:
        file.write(b"ne")
        raise OSError(28, "No space left on device")
    assert [(f.name, f.read_text()) for f in tmp_path.iterdir()] == [("a.txt", "old")]


@pytest.mark.parametrize("path", [".", "new/", "file/below/a.txt"])
def test_an_unwritable_path_is_found_without_writing(path):
    Path("file").touch()
    with pytest.raises(OutputError, match="Cannot write"):
        check_writable(path)


@pytest.mark.parametrize(("data", "cause"), [(b"PK\0\3", "not a text"), (b"x" * 99, "limit")])
def test_binary_and_oversized_files_are_refused(data, cause):
    Path("file").write_bytes(data)
    with pytest.raises(InputError, match=cause):
        read_text("file", max_bytes=50)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs POSIX links and pipes")
def test_a_link_and_a_pipe_are_written_through_and_not_replaced():
    Path("link").symlink_to("real")
    write_file("link", "text")
    assert Path("link").is_symlink() and Path("real").read_text() == "text"

    os.mkfifo("pipe")
    with os.fdopen(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)) as reader:
        write_file("pipe", "text")
        assert Path("pipe").is_fifo() and reader.read() == "text"
