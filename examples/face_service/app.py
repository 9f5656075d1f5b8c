"""A face service. $FACE_MODELS is the folder of models, and FACE_ISOLATED=1 runs them in supervised workers."""

import os
import pathlib
from typing import Any

import flask
from faces import Faces
from werkzeug.exceptions import HTTPException

import treadle

OPTIONS = {"isolated": True} if os.getenv("FACE_ISOLATED") == "1" else {}
FACES = Faces(pathlib.Path(os.getenv("FACE_MODELS", "models")), **OPTIONS)

app = flask.Flask(__name__)
app.config["MAX_CONTENT_LENGTH"] = 32 << 20


@app.get("/")
def page() -> flask.Response:
    return app.send_static_file("index.html")


@app.post("/faces")
def faces() -> Any:
    """The body is a picture's file."""
    return {"faces": FACES(flask.request.get_data())}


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
