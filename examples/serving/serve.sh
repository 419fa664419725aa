#!/bin/sh
# Serves ./models/price with the stock image, to this machine only.
exec docker run --rm --name "${NAME:-price}" \
  -p "127.0.0.1:${GRPC_PORT:-8500}:8500" -p "127.0.0.1:${REST_PORT:-8501}:8501" \
  -v "$PWD/models/price:/models/price:ro" -e MODEL_NAME=price tensorflow/serving
