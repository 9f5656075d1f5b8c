"""Finds the faces in pictures, and puts each in one of two classes. Prints a line of JSON for each picture."""

import argparse
import json
import signal

import treadle
from treadle import pictures

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("detector")
parser.add_argument("classifier")
parser.add_argument("pictures", nargs="+")
parser.add_argument("--classes", nargs=2, default=["no", "yes"])
parser.add_argument("--mean", type=float, nargs="+", default=127.5, help="of levels from 0 to 255; one number or three")
parser.add_argument("--std", type=float, nargs="+", default=128)
parser.add_argument("--size", type=int, default=224, help="of a crop, where the classifier leaves it open")
parser.add_argument("--transposed", action="store_true", help="swap the crops' rows and columns, as MTCNN needs")
options = parser.parse_args()
for stop in (signal.SIGINT, signal.SIGPIPE):  # Ctrl-C and `| head` end it with no traceback.
    signal.signal(stop, signal.SIG_DFL)

# Globals that are never closed. They may go in any order at exit.
try:
    detector = treadle.Detector(options.detector)
    classifier = treadle.load(options.classifier, device=detector.device)
except treadle.Error as error:
    raise SystemExit(error) from None

# The crops' size, layout and type come from the model, and so does every buffer's.
_, dtype, shape = classifier.inputs[0]
if len(shape) != 4 or 3 not in (shape[1], shape[3]):
    raise SystemExit(f"the classifier takes {shape}, which is not a batch of RGB pictures")
channels_last = shape[3] == 3
height, width = (options.size if side < 0 else side for side in (shape[1:3] if channels_last else shape[2:]))


def classify(path: str) -> list[dict[str, object]]:
    picture = pictures.decode(path, detector.device)
    boxes = detector(picture).boxes
    if len(boxes) == 0:
        return []
    crops = pictures.crop(
        picture, boxes, (width, height), mean=options.mean, std=options.std, channels_last=channels_last, dtype=dtype
    )
    if options.transposed:
        crops = crops.transpose(0, 2, 1, 3) if channels_last else crops.transpose(0, 1, 3, 2)
    scores = classifier(crops)[-1].reshape(len(boxes), -1)  # More crops than the engine takes at once are split for it.
    if scores.shape[1] != 2:
        raise SystemExit(f"the classifier gives {scores.shape[1]} scores for a crop, and must give two")
    return [
        {"box": box.astype(int).tolist(), "class": options.classes[row.argmax()], "score": round(row.max().item(), 3)}
        for box, row in zip(boxes, scores, strict=True)
    ]


failures = 0
for path in options.pictures:
    try:
        print(json.dumps({"picture": path, "faces": classify(path)}), flush=True)
    except treadle.InvalidInput as error:
        print(json.dumps({"picture": path, "error": str(error)}), flush=True)
        failures += 1
raise SystemExit(failures > 0)
