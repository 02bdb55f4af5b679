import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from treepolicy.errors import InputError, OutputError
from treepolicy.files import (
    check_writable,
    decoding,
    edited,
    read_text,
    replacing,
    reserving,
    write_file,
)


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


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX modes")
@pytest.mark.parametrize("mode", [0o600, 0o755, 0o444])
def test_a_replaced_file_keeps_its_mode(mode):
    write_file("a.txt", "old").chmod(mode)
    assert write_file("a.txt", "new").stat().st_mode & 0o777 == mode


def test_a_second_command_on_one_output_is_refused_and_the_lock_leaves_nothing(tmp_path):
    def write(path):
        with reserving(path):
            return True

    with ThreadPoolExecutor(1) as other:
        with reserving("new/out.json"):
            assert other.submit(write, "new/other.json").result()
            with pytest.raises(OutputError, match="Another command is writing"):
                other.submit(write, tmp_path / "new/out.json").result()
        assert other.submit(write, "new/out.json").result()
    assert not list(tmp_path.iterdir())


def test_an_encoding_is_named_and_never_guessed():
    Path("file").write_bytes("a\r\nнагрев".encode("cp1251"))
    with decoding(None), pytest.raises(InputError, match=r"line 2 has the byte 0xED.*--encoding"):
        read_text("file", max_bytes=50)
    with decoding("cp1251"):
        assert read_text("file", max_bytes=50) == "a\nнагрев"
        assert read_text(write_file("own.json", '"°"'), max_bytes=50) == '"°"'
    for name in ("klingon", "hex", ""):
        with pytest.raises(InputError, match="no encoding"):
            decoding(name)


@pytest.mark.parametrize(
    ("start", "encoding", "named"),
    [
        ("", "utf-8", None),
        ("\ufeff", "utf-8", "cp1252"),
        ("\ufeff", "utf-16-be", None),
        ("\ufeff", "utf-16-le", None),
        ("", "cp850", "cp850"),
    ],
)
def test_an_edit_keeps_the_encoding_the_mark_and_the_line_ends(start, encoding, named):
    old, new = (f"{start}# °C\r\nx = {value}\r\n".encode(encoding) for value in ("1", "2.5"))
    with decoding(named):
        assert edited(old, lambda text: text.replace("1", "2.5"), source="file") == new
