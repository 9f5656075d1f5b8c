"""A model behind Ray Serve: `serve run app:build path=model.engine`."""

import os
from typing import Any

import numpy as np
from ray import serve
from starlette.requests import Request
from starlette.responses import JSONResponse

import treadle


# Treadle batches whatever is in flight, so a replica takes many requests at once and needs no @serve.batch.
@serve.deployment(max_ongoing_requests=256)
class Replica:
    def __init__(self, path: str) -> None:
        self.model = treadle.load(path)

    def check_health(self) -> None:
        """Ray replaces a replica whose card has faulted."""
        if not self.model.healthy:
            raise RuntimeError("the card is lost")

    async def __call__(self, request: Request) -> JSONResponse:
        try:
            given = await request.json()
            inputs = {spec.name: np.asarray(given[spec.name], spec.dtype) for spec in self.model.inputs}
            outputs = await self.model.submit(inputs, wait=False)
        except KeyError as name:
            return JSONResponse({"error": f"the input {name} is missing"}, 400)
        except (ValueError, TypeError, OverflowError) as error:
            return JSONResponse({"error": str(error)}, 400)
        except (treadle.Overloaded, treadle.DeviceLost) as error:
            return JSONResponse({"error": str(error)}, 503)
        replica = serve.get_replica_context().replica_id.unique_id
        return JSONResponse({name: array.tolist() for name, array in outputs.items()}, headers={"X-Replica": replica})


def build(arguments: dict[str, str]) -> Any:
    resources = {"num_gpus": float(arguments.get("gpus", 1)), "num_cpus": 1}
    replicas = Replica.options(num_replicas=int(arguments.get("replicas", 2)), ray_actor_options=resources)
    return replicas.bind(os.path.abspath(arguments["path"]))
