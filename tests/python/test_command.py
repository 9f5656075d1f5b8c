"""What all the subcommands share, and `inspect` and `bench` on the CPU."""

import contextlib
import os
import pty
import signal
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest

import treadle
from support import files, nets
from support.command import PACKAGES, command, command_line, complaint, results

SUBCOMMANDS = ("inspect", "run", "detect", "bench", "build", "doctor")
QUICKLY = ("--device", "cpu", "--seconds", "0.02")


@pytest.fixture
def model():
    return files.onnx_file(nets.AFFINE)


def test_help_lists_every_subcommand_and_does_not_import_numpy():
    python, *rest = command_line("--help")
    done = subprocess.run([python, "-X", "importtime", *rest], capture_output=True, text=True, check=True)
    assert all(f"\n  {name} " in done.stdout for name in (*SUBCOMMANDS, "serve"))
    assert "ctypes" in done.stderr and "numpy" not in done.stderr


@pytest.mark.parametrize("name", SUBCOMMANDS)
def test_each_subcommand_has_help(name):
    assert f"Usage: treadle {name}" in command(name, "--help").stdout


def test_the_module_is_the_command_and_has_the_same_version():
    printed = subprocess.check_output([sys.executable, "-m", "treadle", "--version"], cwd=PACKAGES, text=True)
    assert printed == f"treadle {treadle.__version__}\n"


def test_no_subcommand_shows_the_help_and_fails():
    assert "Usage: treadle" in command(status=2).stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["frobnicate", "m.onnx"], "there is no subcommand 'frobnicate'"),
        (["inspect"], "model is required; see `treadle inspect --help`"),
        (["inspect", "m.onnx", "--colour"], "--colour"),
        (["inspect", "m.onnx", "--device", "tpu"], "'tpu' is not one of"),
        (["inspect", "m.onnx", "--lanes", "-1"], "lanes is -1"),
        (["inspect", "m.onnx", "--memory-limit", "lots"], "--memory-limit"),
        (["inspect", "m.onnx", "--memory-limit", "-1"], "--memory-limit"),
        (["detect", "m.onnx", "a.jpg", "--size", "640x"], "640x is not a size"),
        (["detect", "m.onnx", "a.jpg", "--score", "50"], "50 is not from 0 to 1"),
        (["detect", "m.onnx", "a.jpg", "--names", "absent.txt"], "absent.txt: cannot read"),
        (["detect", "m.onnx", "a.jpg", "--overwrite"], "requires --draw"),
        (["detect", "m.onnx", "a.jpg", "--draw", ""], "the path is empty"),
        (["run", "m.onnx", "-o", ""], "the path is empty"),
        (["bench", "m.onnx", "--callers", "0"], "0 is not from 1 to 1024"),
        (["bench", "m.onnx", "--seconds", "nan"], "nan is not from"),
        (["bench", "m.onnx", "--rate", "1e9"], "1e9 is not from 1 to 1000000"),
        (["bench", "m.onnx", "--rate", "5", "--callers", "1"], "excludes"),
        (["bench", "m.onnx", "--plot", "speed.png"], "must end in .svg"),
        (["build", "m.onnx", "--minShapes=x:1x4"], "needs both --minShapes and --maxShapes"),
        (["inspect", "m.onnx", "--device", "1,cuda:1"], "cuda:1 is named twice"),
        (["build", "m.onnx", "--shapes=x:1x4,x:2x4"], "two shapes"),
        (["build", "m.onnx", "--shapes=x:1x4, x:2x4"], "two shapes"),
        *[
            (["build", "m.onnx", f"--shapes={shape}"], "is not a name and a shape")
            for shape in ("1x4", "x:", "x:1x", "x:1xx4", "x:-1x4", "x:1.5", "x:99999999999999999999", "x:1,4")
        ],
    ],
)
def test_a_bad_argument_gets_one_line_that_names_it(arguments, words):
    assert words in complaint(*arguments)


def test_a_missing_model_is_the_callers_fault_and_a_broken_one_is_not(tmp_path):
    assert "no such.onnx: cannot read the file" in complaint("inspect", "no such.onnx")
    assert "Is a directory" in complaint("bench", tmp_path)
    (tmp_path / "broken.onnx").write_text("no model")
    assert "broken.onnx" in complaint("inspect", tmp_path / "broken.onnx", status=1)
    (tmp_path / "broken.py").write_text("raise RuntimeError('no model')")
    command("inspect", tmp_path / "broken.py:model", "--isolated", "--allow-host-code", status=1)


@pytest.mark.parametrize("flags", [["--shapes=z:1x16"], ["--minShapes=z:1x16", "--maxShapes=z:2x16"]])
@pytest.mark.parametrize("name", ["inspect", "bench", "detect"])
def test_a_shape_for_no_input_is_refused(name, flags, model):
    pictures = ["a.jpg"] if name == "detect" else []
    assert "there is no input 'z'" in complaint(name, model, *pictures, "-d", "cpu", *flags)


@pytest.mark.parametrize(
    ("name", "flag", "ending"), [("run", "-o", "npy"), ("bench", "--plot", "svg"), ("build", "-o", "a")]
)
@pytest.mark.parametrize("read_as", ["{}", "--example={}", "--example=x={}"])
def test_no_output_replaces_a_file_that_is_read(name, flag, ending, read_as, model, tmp_path):
    precious = tmp_path / f"precious.{ending}"
    with precious.open("wb") as file:
        np.save(file, np.ones((1, 16), np.float32))
    arguments = [precious] if read_as == "{}" else [model, read_as.format(precious)]
    assert "one of the files to read" in complaint(name, *arguments, flag, precious)


def test_no_output_replaces_a_models_external_weights(tmp_path):
    proto = onnx.load_from_string(nets.AFFINE.onnx())
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([2]), "w"))
    net, weights = tmp_path / "net.onnx", tmp_path / "weights.npy"
    onnx.save(proto, net, save_as_external_data=True, location=weights.name, size_threshold=0)
    for arguments in ["build", net], ["run", net, "-d", "cpu"], ["run", net, "-d", "cpu", "--isolated"]:
        assert "one of the files to read" in complaint(*arguments, "-o", weights)


def test_inspect_shows_tensors_metadata_and_decisions(tmp_path):
    proto = onnx.load_from_string(nets.MINUS_BATCH_MEAN.onnx())
    onnx.helper.set_model_props(proto, {"author\x1b[2J": "Zoë"})
    path = tmp_path / 'a "quoted" name.onnx'
    onnx.save(proto, path)
    found = results("inspect", "--device", "cpu", path)
    assert found["model"] == path.name
    assert found["inputs"] == [{"name": "x", "dtype": "float32", "shape": [-1, 4]}]
    assert found["metadata"] == {"author\x1b[2J": "Zoë"}
    assert found["decisions"]["device"] == ["cpu"] and found["decisions"]["batching"][0].startswith("off: ")
    text = command("inspect", path, "-d", "cpu").stdout
    assert "output    'y' float32 [-1, 4]" in text and "author\\x1b[2J" in text and "\x1b" not in text


def test_bench_in_a_closed_loop_gives_a_table_json_and_a_plot(model, tmp_path):
    path = tmp_path / os.fsdecode(b"<b>&\x01\xff.onnx")
    path.write_bytes(model.read_bytes())
    plot = tmp_path / "new folder/speed.svg"
    found = results("bench", "--callers", "1,3", path, "--plot", plot, "--shapes=x:2x16", *QUICKLY)
    assert found["request"][0]["shape"] == [2, 16]
    for contender in ("treadle", "one_lock"):
        assert [row["callers"] for row in found[contender]] == [1, 3]
        assert all(row["rate"] > 0 and 0 < row["median_ms"] <= row["p99_ms"] for row in found[contender])
    assert found["ceiling"]["rate"] >= max(row["rate"] for row in found["ceiling"]["unbatched"]) > 0
    picture = ElementTree.parse(plot)
    assert len(picture.findall(".//{*}polyline")) == 4
    assert picture.find("{*}text").text.startswith("<b>& \ufffd.onnx")
    lines = command("bench", model, "-c", "2", *QUICKLY).stdout.splitlines()
    assert lines[3].split()[:2] == ["callers", "Treadle/s"] and lines[4].split()[0] == "2"


def test_bench_at_a_set_rate_never_reports_more_than_was_offered(model):
    found = results("bench", model, "--rate", "500,1000000", *QUICKLY)
    for contender in ("treadle", "one_lock"):
        assert [row["offered"] for row in found[contender]] == [500, 1e6]
        assert all(row["rate"] <= row["offered"] * 1.001 for row in found[contender])
        assert all(row["rate"] > 0 or row["dropped"] == row["offered"] * 0.02 for row in found[contender])


def test_a_python_file_is_run_and_measured_in_its_worker_with_nothing_beside_it(tmp_path):
    tensors = "{'x': ('float32', (1, 4))}"
    source = f"import treadle\nmodel = treadle.from_function(lambda x: -x, inputs={tensors}, outputs={tensors})"
    (tmp_path / "served.py").write_text(source)
    arguments = ("bench", tmp_path / "served.py", "-c", "2", "--isolated", *QUICKLY)
    assert "allow_host_code" in complaint(*arguments)
    found = results(*arguments, "--allow-host-code")
    assert found["treadle"][0]["rate"] > 0 and found["ceiling"] is None and "one_lock" not in found
    np.save(tmp_path / "x.npy", np.ones((1, 4), np.float32))
    ran = results("run", tmp_path / "served.py", tmp_path / "x.npy", "--isolated", "--allow-host-code")
    assert ran["outputs"][0]["values"] == [-1] * 4


def test_bench_asks_for_an_example_where_it_cannot_invent_one(tmp_path):
    net = nets.Net(
        "of_seven",
        {"x": nets.floats(1, "t")},
        {"y": nets.floats(7)},
        nets.constant("seven", 7) + "y = Reshape(x, seven)",
    )
    assert "give --example or --shapes" in complaint("bench", files.onnx_file(net), *QUICKLY)
    np.save(tmp_path / "x.npy", np.ones((1, 7), np.float32))
    found = results("bench", "--example", tmp_path / "x.npy", files.onnx_file(net), "-c", "1", *QUICKLY)
    assert found["request"][0]["shape"] == [1, 7]


def test_bench_says_when_it_guesses_a_size():
    model = files.onnx_file(nets.Net("open", {"x": nets.floats("n", "t")}, {"y": nets.floats("n", "t")}, "y = Neg(x)"))
    arguments = ("bench", model, "-c", "1", *QUICKLY)
    assert "the size is a guess" in command(*arguments).stdout and results(*arguments)["guessed"]
    assert not results(*arguments, "--shapes=x:1x9")["guessed"]
    assert not results("bench", files.onnx_file(nets.AFFINE), "-c", "1", *QUICKLY)["guessed"]


def test_a_terminal_gets_a_progress_bar_and_ctrl_c_ends_it_at_once(model):
    ours, theirs = pty.openpty()
    with subprocess.Popen(
        command_line("bench", model, "-d", "cpu", "--seconds", "60"),
        stderr=theirs,
        env=os.environ | {"TERM": "xterm"},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):
            while b"] 0/5 Treadle" not in shown:
                shown += os.read(ours, 1000)
        process.send_signal(signal.SIGINT)
    os.close(ours)
    assert b"] 0/5 Treadle" in shown and process.returncode == -signal.SIGINT


def test_results_that_cannot_be_written_are_a_failure(model):
    with open("/dev/full", "w") as full:
        done = subprocess.run(command_line("inspect", model, "-d", "cpu"), stdout=full, stderr=subprocess.PIPE)
    assert done.returncode == 1 and b"cannot write the results" in done.stderr
