"""The overwrite policy, on plain files."""

import concurrent.futures
import errno
from pathlib import Path

import pytest
from helpers import contents, python

from cnn_jax.errors import UserError
from cnn_jax.storage import output_log
from cnn_jax.storage.origins import MAX_SAMPLE_SIZE, InputSet, ModelIdentity, Origin, compute_digest
from cnn_jax.storage.outputs import OutputWriter, is_recorded_output

MODEL = ModelIdentity("/runs/a", 1)


def create_writer(model=MODEL, paths=(), indices=range(4), command="predict"):
    digests = (compute_digest([index]) for index in indices)
    return OutputWriter(Origin(command, model, InputSet.create(map(str, paths), digests)))


@pytest.fixture
def output(tmp_path):
    """A recorded output of the directory `images`."""
    (tmp_path / "images").mkdir()
    path = tmp_path / "out/table.csv"
    create_writer(paths=[tmp_path / "images"]).write_files({path: b"first"})
    return path


@pytest.mark.parametrize(
    ("directory", "options"),
    [
        pytest.param("images", {}, id="repeat"),
        pytest.param("images", {"model": ModelIdentity("/runs/a", 2)}, id="trained further"),
        pytest.param("images", {"model": ModelIdentity("/moved/a", 1)}, id="moved model"),
        pytest.param("images", {"indices": range(40)}, id="added inputs"),
        pytest.param("images", {"indices": range(3)}, id="one input deleted"),
        pytest.param("copy", {}, id="copied inputs"),
    ],
)
def test_same_job_replaces_its_output(output, tmp_path, directory, options):
    create_writer(paths=[tmp_path / directory], **options).write_files({output: b"second"})
    assert output.read_bytes() == b"second"


@pytest.mark.parametrize(
    ("directory", "options", "cause"),
    [
        ("images", {"model": ModelIdentity("/runs/b", 2)}, r"another model \(/runs/a\)"),
        ("images", {"model": ModelIdentity("", 2)}, "another model"),
        ("images", {"command": "embed"}, "output of predict"),
        ("images", {"indices": range(2, 6)}, r"other inputs \(the earlier content of .*images\)"),
        ("other", {"indices": range(4, 8)}, r"other inputs \(/.*images\)"),
        ("images/subset", {"indices": range(3)}, "other inputs"),
    ],
)
def test_other_job_is_refused_unless_its_content_is_identical(output, tmp_path, directory, options, cause):
    writer = create_writer(paths=[tmp_path / directory], **options)
    with pytest.raises(UserError, match=f"table.csv .*{cause}"):
        writer.check_replaceable(output)
    with pytest.raises(UserError, match=cause), writer.stream_file(output) as temporary_path:
        temporary_path.write_bytes(b"second")
    assert output.read_bytes() == b"first"
    writer.write_files({output: b"first"})


def test_edited_file_protects_its_whole_set(output, tmp_path):
    output.write_bytes(b"First")
    before = contents(tmp_path)
    with pytest.raises(UserError, match=r"table\.csv was edited"):
        create_writer().write_files({output.with_name("new.csv"): b"new", output: b"first"})
    create_writer().remove_stale_files([output])
    assert contents(tmp_path) == before


def test_unrecorded_file_is_adopted_only_if_identical(tmp_path):
    path = tmp_path / "a.csv"
    path.write_bytes(b"header,row")
    create_writer().check_replaceable(path, b"header")
    with pytest.raises(UserError, match="not a recorded output"):
        create_writer().check_replaceable(path, b"other header")
    with pytest.raises(UserError, match="not a recorded output"):
        create_writer().write_files({path: b"header,other"})
    create_writer().write_files({path: b"header,row"})
    create_writer().write_files({path: b"header,other"})
    assert path.read_bytes() == b"header,other"


def test_repeat_succeeds_after_kill_before_rename(output, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", interrupt)
        create_writer().write_files({output: b"second"})
    with output.with_name(output_log.LOG_NAME).open("ab") as log_file:
        log_file.write(b'\n{"name":"tab')
    assert output.read_bytes() == b"first"
    create_writer().write_files({output: b"third"})
    create_writer().write_files({output: b"fourth"})
    assert output.read_bytes() == b"fourth"


def test_full_disk_replaces_no_file_of_a_set(output, monkeypatch):
    def write_bytes(path, content, write_bytes=Path.write_bytes):
        if content == b"too large":
            raise OSError(errno.ENOSPC, "No space left on device")
        write_bytes(path, content)

    monkeypatch.setattr(Path, "write_bytes", write_bytes)
    with pytest.raises(OSError, match=r"large\.png"):
        create_writer().write_files({output: b"second", output.with_name("large.png"): b"too large"})
    assert output.read_bytes() == b"first"
    assert sorted(path.name for path in output.parent.iterdir()) == [output_log.LOG_NAME, "table.csv"]


def test_entry_size_is_independent_of_input_count(tmp_path):
    create_writer(indices=range(20 * MAX_SAMPLE_SIZE)).write_files({tmp_path / "a.csv": b"first"})
    assert (tmp_path / output_log.LOG_NAME).stat().st_size < 25 * MAX_SAMPLE_SIZE
    create_writer(indices=range(100 * MAX_SAMPLE_SIZE)).write_files({tmp_path / "a.csv": b"second"})
    with pytest.raises(UserError, match="other inputs"):
        create_writer(indices=range(10 * MAX_SAMPLE_SIZE)).write_files({tmp_path / "a.csv": b"third"})


def write_numbered_files(directory, prefix, count=200):
    writer = create_writer()
    for index in range(count):
        writer.write_files({directory / f"{prefix}{index}.png": str(index).encode()})


def test_log_is_parsed_once_and_does_not_grow_on_identical_repeat(tmp_path, monkeypatch):
    write_numbered_files(tmp_path, "a")
    log_content = (tmp_path / output_log.LOG_NAME).read_bytes()
    parsed_lines = []

    def parse_entry(line, parse_entry=output_log._parse_entry):
        parsed_lines.append(line)
        return parse_entry(line)

    monkeypatch.setattr(output_log, "_parse_entry", parse_entry)
    write_numbered_files(tmp_path, "a")
    assert all(map(is_recorded_output, tmp_path.glob("*.png")))
    assert len(parsed_lines) == 2 * len(log_content.splitlines())
    assert (tmp_path / output_log.LOG_NAME).read_bytes() == log_content


def test_concurrent_processes_lose_no_entry(tmp_path):
    script = """
import pathlib, sys, time
from cnn_jax.storage.outputs import Origin, OutputWriter
directory = pathlib.Path(sys.argv[1])
(directory / f"{sys.argv[2]}.ready").touch()
deadline = time.monotonic() + 30
while len(list(directory.glob("*.ready"))) < 2 and time.monotonic() < deadline:
    time.sleep(0.001)
writer = OutputWriter(Origin("predict"))
for index in range(500):
    writer.write_files({directory / f"{sys.argv[2]}{index}.png": str(index).encode()})
"""
    with concurrent.futures.ThreadPoolExecutor(2) as executor:
        list(executor.map(lambda prefix: python("-c", script, tmp_path, prefix), "ab"))
    assert sum(map(is_recorded_output, tmp_path.glob("*.png"))) == 1000


def test_only_unedited_output_counts_as_recorded(output):
    assert is_recorded_output(output)
    other_path = output.with_name("other.csv")
    other_path.write_bytes(b"first")
    assert not is_recorded_output(other_path)
    create_writer().write_files({other_path: b"first"})
    assert is_recorded_output(other_path)
    output.write_bytes(b"edited")
    assert not is_recorded_output(output)
