"""examples/face_service and examples/two_engines.

The generated detectors propose fixed boxes in any picture that is not black, and the judges pass the bright ones.
"""

import contextlib
import http.client
import io
import json
import shutil

import numpy as np
import pytest

from support import examples, files
from support.nets import Net
from support.samples import sample
from support.threads import at_once

Image = pytest.importorskip("PIL.Image")
pytest.importorskip("flask")
pytest.importorskip("gunicorn")

# In a picture of 400 by 200. The second detector repeats one of the first's, and adds one.
BOXES = [[20, 20, 80, 80], [120, 100, 180, 180], [300, 40, 380, 120]]
SERVERS = {
    "flask": (["flask", "--app", examples.FOLDER / "face_service/app.py", "run", "--port", 0], {}),
    "gunicorn": (["gunicorn", "--threads", 8, "--workers", 2], {}),
    "preloaded": (["gunicorn", "--threads", 8, "--workers", 2, "--preload"], {"FACE_ISOLATED": "1"}),
    "preloaded without isolation": (["gunicorn", "--preload"], {}),
}


def proposing(name, boxes):
    corners, scores = np.zeros((4420, 4)), np.zeros((4420, 2))
    corners[: len(boxes)] = (np.array(boxes) + 0.25) / [400, 200, 400, 200]
    scores[: len(boxes), 1] = np.linspace(0.99, 0.9, len(boxes))
    return Net(
        name,
        {"input": ("float32", (1, 3, 240, 320))},
        {"scores": ("float32", (1, 4420, 2)), "boxes": ("float32", (1, 4420, 4))},
        f"""{examples.constant("best", scores[None])} {examples.constant("corners", corners[None])}
            peak = ReduceMax<keepdims = 0>(input)  lit = Sign(peak)  scores = Mul(best, lit)  size = Abs(lit)
            boxes = Mul(corners, size)""",
    )


def judge(number, size):
    return Net(
        f"judge{number}",
        {f"input_{number}": ("float32", ("n", size, size, 3))},
        {"verdict": ("float32", ("n", 2))},
        f"""{examples.constant("gains", [-3, 3])} axis = Constant<value_ints = [1]>()  flat = Flatten(input_{number})
            level = ReduceMean(flat, axis)  scaled = Mul(level, gains)  verdict = Softmax(scaled)""",
    )


def picture(*lit, form="png", orientation=1):
    pixels = np.zeros((200, 400, 3), np.uint8)
    for left, top, right, bottom in (BOXES[i] for i in lit):
        pixels[top:bottom, left:right] = 255
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x0112] = orientation
    Image.fromarray(np.rot90(pixels) if orientation == 6 else pixels).save(file, form, exif=exif)
    return file.getvalue()


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faces")
    nets = {"yunet": proposing("first", BOXES[:2]), "ultraface": proposing("second", BOXES[1:])}
    nets |= {f"mtcnn-{letter}net": judge(i + 1, 12 << i) for i, letter in enumerate("pro")}
    for name, net in nets.items():
        shutil.copy(files.onnx_file(net), folder / f"{name}.onnx")
    return folder


@contextlib.contextmanager
def service(how, models, folder):
    command, variables = SERVERS[how]
    if command[0] == "gunicorn":
        command = [*command, "--bind", "127.0.0.1:0", "--timeout", 600, "--chdir", examples.FOLDER / "face_service"]
        command.append("app:app")
    log = folder / "server.log"
    variables = variables | {"FACE_MODELS": str(models), "HOME": str(folder), "XDG_RUNTIME_DIR": str(folder)}
    with examples.serving(*command, announces=r"http://127.0.0.1:(\d+)", log=log, **variables) as (process, port):
        yield port
    assert "Traceback" not in log.read_text() and "[ERROR]" not in log.read_text(), log.read_text()
    assert process.returncode == 0 or how == "flask"


def ask(port, path, body=None, headers=()):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=100)) as connection:
        connection.request("GET" if body is None else "POST", path, body, dict(headers))
        response = connection.getresponse()
        return response.status, json.load(response)


def boxes_in(port, file):
    status, reply = ask(port, "/faces", file)
    assert status == 200, reply
    return [face["box"] for face in reply["faces"]]


@pytest.fixture(scope="module")
def port(models, tmp_path_factory):
    with service("flask", models, tmp_path_factory.mktemp("flask")) as port:
        yield port


@pytest.mark.parametrize("how", ["flask", "gunicorn", "preloaded"])
def test_each_of_16_clients_gets_its_own_faces(how, models, tmp_path):
    def send(caller):
        lit = [i for i in range(3) if caller >> i & 1]
        for _ in range(5):
            assert boxes_in(port, picture(*lit)) == [BOXES[i] for i in lit]

    with service(how, models, tmp_path) as port:
        at_once(16, send)
        status, health = ask(port, "/health")
        assert (status, list(health.values())) == (200, [True] * 5)


def test_health_fails_when_the_models_cannot_answer(models, tmp_path):
    with service("preloaded without isolation", models, tmp_path) as port:
        status, health = ask(port, "/health")
        assert (status, list(health.values())) == (503, [False] * 5)
        status, reply = ask(port, "/faces", picture(0))
        assert status == 503 and "fork" in reply["error"]


@pytest.mark.parametrize("body", [b"", b"/etc/hostname", picture(0)[:100]], ids=["empty", "text", "cut off"])
def test_a_bad_picture_fails_only_its_own_request(port, body):
    status, reply = ask(port, "/faces", body)
    assert status == 400 and reply["error"]
    assert boxes_in(port, picture(1)) == [BOXES[1]]


def test_a_body_past_the_limit_is_refused_unread(port):
    assert ask(port, "/faces", b"", {"Content-Length": str(33 << 20)})[0] == 413


def test_a_chunked_body_past_the_limit_is_refused_and_not_cut_short(port):
    whole = picture(1).ljust(32 << 20, b"\0")
    assert boxes_in(port, iter([whole])) == [BOXES[1]]
    assert ask(port, "/faces", iter([whole, b"\0"]))[0] == 413


def test_a_form_may_carry_the_picture(port):
    def send(*contents):
        head = b'--edge\r\nContent-Disposition: form-data; name="file"; filename="a.png"\r\n\r\n'
        body = b"".join(head + content + b"\r\n" for content in contents) + b"--edge--\r\n"
        return ask(port, "/faces", body, {"Content-Type": "multipart/form-data; boundary=edge"})

    assert send(picture(1)) == ask(port, "/faces", picture(1))
    assert send()[0] == send(picture(0), picture(1))[0] == 400


def test_models_are_found_by_the_names_they_come_with_and_plans_first(tmp_path):
    for name in ("._version-RFB-320.onnx", "version-RFB-320.onnx", "yunet-n.onnx", "yunet.engine"):
        (tmp_path / name).touch()
    find = examples.module("face_service", "faces").find
    assert find(tmp_path, "ultraface", "rfb").name == "version-RFB-320.onnx"
    assert find(tmp_path, "scrfd", "yunet").name == "yunet.engine"


def test_the_page_outlines_the_faces_of_a_dropped_photograph(port):
    playwright = pytest.importorskip("playwright.sync_api")
    if not shutil.which("chromium"):
        pytest.skip("chromium is not installed")
    drop = """([bytes, name]) => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
        document.querySelector("label").dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
    }"""
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        page.set_viewport_size({"width": 300, "height": 600})
        page.goto(f"http://127.0.0.1:{port}/")
        status = playwright.expect(page.get_by_role("status"))

        page.evaluate(drop, [list(picture(0, 2, form="jpeg", orientation=6)), "<b>sideways.jpg"])
        status.to_have_text("<b>sideways.jpg: 2 faces", timeout=30_000)
        image = page.locator("img").bounding_box()
        scale = 400 / image["width"]
        drawn = [face.bounding_box() for face in page.locator(".face").all()]
        corners = [[box["x"] - image["x"], box["y"] - image["y"], box["width"], box["height"]] for box in drawn]
        np.testing.assert_allclose(np.array(corners) * scale, [[20, 20, 60, 60], [300, 40, 80, 80]], atol=2)

        page.set_input_files("input", {"name": "notes.png", "mimeType": "image/png", "buffer": b"no picture"})
        status.to_have_text(f"notes.png: {ask(port, '/faces', b'no picture')[1]['error']}", timeout=30_000)
        assert (page.locator("img").count(), errors) == (0, [])


def test_real_models_find_the_faces_and_vote_out_the_cat(tmp_path):
    pictures = {name: sample(f"images/{name}.png") for name in ("astronaut", "cat", "coffee", "solvay-1927")}
    with service("flask", sample("models/yunet-n-dynamic.onnx").parent, tmp_path) as port:
        counts = [len(boxes_in(port, path.read_bytes())) for path in pictures.values()]
    assert counts == [1, 0, 0, 29]


def test_two_engines_classify_however_many_crops_there_are(models, tmp_path):
    contents = {"none.png": picture(), "bad.png": b"no picture", "one.png": picture(2)}
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    paths = [models / "ultraface.onnx", models / "mtcnn-rnet.onnx", *(tmp_path / name for name in contents)]
    result = examples.run("two_engines/two_engines.py", *paths, "--classes", "dark", "bright")
    assert (result.returncode, result.stderr) == (1, "")
    none, bad, one = map(json.loads, result.stdout.splitlines())
    assert none["faces"] == [] and bad["error"]
    assert [(face["box"], face["class"]) for face in one["faces"]] == [(BOXES[1], "dark"), (BOXES[2], "bright")]


def colours(classes):
    """Scores each of the first channels by its mean, in half precision and at any size."""
    return Net(
        f"colours{classes}",
        {"x": ("float16", ("n", 3, "h", "w"))},
        {"y": ("float32", ("n", classes, 1, 1))},
        f"""wide = Cast<to = 1>(x)  means = GlobalAveragePool(wide)
            first = Constant<value_ints = {list(range(classes))}>()  y = Gather<axis = 1>(means, first)""",
    )


def test_two_engines_follow_the_classifiers_signature(models, tmp_path):
    (tmp_path / "one.png").write_bytes(picture(2))

    def run(classes):
        paths = models / "ultraface.onnx", files.onnx_file(colours(classes)), tmp_path / "one.png"
        return examples.run("two_engines/two_engines.py", *paths, "--mean", 100, 0, 0, "--std", 1)

    assert [face["class"] for face in json.loads(run(2).stdout)["faces"]] == ["yes", "yes"]
    assert run(3).stderr == "the classifier gives 3 scores for a crop, and must give two\n"


def test_two_engines_are_silent_when_their_reader_leaves(models, tmp_path):
    paths = models / "ultraface.onnx", models / "mtcnn-rnet.onnx", tmp_path / "missing.png"
    with examples.start("two_engines/two_engines.py", *paths) as process:
        process.stdout.close()
        assert process.stderr.read() == ""


def test_two_real_engines_tell_a_face_from_a_cat():
    names = ("models/ultraface-rfb-320.onnx", "models/mtcnn-rnet.onnx", "images/astronaut.png", "images/cat.png")
    printed = examples.output_of("two_engines/two_engines.py", *map(sample, names), "--transposed")
    classes = [{face["class"] for face in json.loads(line)["faces"]} for line in printed.splitlines()]
    assert classes == [{"yes"}, {"no"}]
