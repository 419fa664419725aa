#!/bin/sh
# A missing number is a bare NaN, and a missing category is "".
curl --silent --show-error --fail "http://127.0.0.1:${REST_PORT:-8501}/v1/models/price:predict" -d '{
  "instances": [
    {"carat": 0.7, "cut": "Ideal", "color": "E", "clarity": "VS1"},
    {"carat": NaN, "cut": "", "color": "J", "clarity": "SI2"}
  ]
}'
