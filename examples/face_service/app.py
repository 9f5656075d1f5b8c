"""A face service. $FACE_MODELS is the folder of models, and FACE_ISOLATED=1 runs them in supervised workers."""

import os
import pathlib
from typing import Any

import flask
from faces import Faces
from werkzeug.exceptions import HTTPException, RequestEntityTooLarge

import treadle

MOST_BYTES = 32 << 20
OPTIONS = {"isolated": True} if os.getenv("FACE_ISOLATED") == "1" else {}
FACES = Faces(pathlib.Path(os.getenv("FACE_MODELS", "models")), **OPTIONS)

app = flask.Flask(__name__)
app.config["MAX_CONTENT_LENGTH"] = MOST_BYTES + 1  # Flask cuts a chunked body off here, and raises nothing.


@app.get("/")
def page() -> flask.Response:
    return app.send_static_file("index.html")


@app.post("/faces")
def faces() -> Any:
    """The body is a picture's file, or a form with one."""
    request = flask.request
    files = [file for _, file in request.files.items(multi=True)] if "multipart" in request.mimetype else []
    if len(files) > 1:
        flask.abort(400, "send one picture at a time")
    file = files[0].read() if files else request.get_data()
    if len(file) > MOST_BYTES:
        raise RequestEntityTooLarge
    return {"faces": FACES(file)}


@app.get("/health")
def health() -> Any:
    """A GPU fault is permanent for its process, so this must fail for the process to be replaced."""
    healthy = {name: model.healthy for name, model in FACES.models.items()}
    return healthy, 200 if all(healthy.values()) else 503


@app.errorhandler(treadle.Error)
def failed(error: treadle.Error) -> Any:
    return {"error": str(error)}, 400 if isinstance(error, treadle.InvalidInput) else 503


@app.errorhandler(HTTPException)
def refused(error: HTTPException) -> Any:
    return {"error": error.description}, error.code
