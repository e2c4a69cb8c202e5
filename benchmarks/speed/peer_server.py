"""FastAPI and River: `python -m benchmarks.speed.peer_server SERVER CODEC PORT LABELS`."""

import gc
import os
import sys
from pathlib import Path

from fastapi import FastAPI, Request, Response
from pydantic import BaseModel

from benchmarks.speed.peer_models import RiverModel
from benchmarks.speed.peer_programs import Prediction, decode, encode

_LABELS_VARIABLE = "PEER_LABELS"


class EventBody(BaseModel):
    id: int | str
    task: str
    text: str | None = None
    features: dict[str, float] | None = None


class PredictionBody(BaseModel):
    id: int | str
    task: str
    label: bool
    probability: float


def create_app():
    """Both endpoints are coroutines, which spares each request a thread switch."""
    app, model = FastAPI(openapi_url=None), RiverModel()
    for event in map(decode, Path(os.environ[_LABELS_VARIABLE]).read_bytes().splitlines()):
        model.learn(event.task, event.text, event.features, event.label)

    async def predict_with_pydantic(event: EventBody) -> PredictionBody:
        probability = model.predict_probability(event.task, event.text, event.features)
        return PredictionBody(
            id=event.id, task=event.task, label=probability > 0.5, probability=probability
        )

    async def predict_with_msgspec(request: Request):
        event = decode(await request.body())
        probability = model.predict_probability(event.task, event.text, event.features)
        prediction = Prediction(event.id, event.task, probability > 0.5, float(probability))
        return Response(encode(prediction), media_type="application/json")

    codec = os.environ["PEER_CODEC"]
    app.post("/v1/predict")(predict_with_pydantic if codec == "pydantic" else predict_with_msgspec)
    gc.freeze()
    gc.set_threshold(200_000)
    return app


def main(server, codec, port, labels_path):
    os.environ.update({_LABELS_VARIABLE: labels_path, "PEER_CODEC": codec})
    target = "benchmarks.speed.peer_server:create_app"
    if server == "granian":
        from granian import Granian

        options = {"interface": "asginl", "loop": "uvloop", "websockets": False, "http": "1"}
        Granian(target, port=int(port), factory=True, log_enabled=False, **options).serve()
    else:
        import uvicorn

        options = {"access_log": False, "proxy_headers": False, "server_header": False}
        uvicorn.run(
            target, port=int(port), factory=True, loop="uvloop", http="httptools", **options
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
