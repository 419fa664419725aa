"""A web service that answers with a price and its prediction interval. It needs no TensorFlow.

pip install fastapi gunicorn uvicorn-worker
gunicorn service:app --preload --workers 4 --worker-class uvicorn_worker.UvicornWorker
"""

import fastapi
import pydantic

import forest_var

# With --preload this runs once, and the forked workers share the model's memory.
predictor = forest_var.load("price.tfv", threads=1)
app = fastapi.FastAPI()


class Diamond(pydantic.BaseModel):
    carat: float | None
    cut: str | None
    color: str | None


# One row takes microseconds, so it needs no thread of its own.
@app.post("/price")
async def price(diamond: Diamond) -> dict[str, float]:
    return predictor.predict_one(diamond.model_dump())
