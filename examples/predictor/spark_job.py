"""Scores a Spark table with mapInPandas. Its workers need forest_var, and no TensorFlow.

python spark_job.py INPUT.parquet OUTPUT.parquet
"""

import sys

from pyspark.sql import SparkSession, types

import forest_var

OUTPUTS = ["mean", "lower", "upper"]
spark = SparkSession.builder.master("local[2]").getOrCreate()
predictor = spark.sparkContext.broadcast(forest_var.load("price.tfv"))


def score(batches):
    for batch in batches:
        yield batch.join(predictor.value.predict(batch)[OUTPUTS])


diamonds = spark.read.parquet(sys.argv[1])
added = [types.StructField(name, types.DoubleType()) for name in OUTPUTS]
diamonds.mapInPandas(score, types.StructType([*diamonds.schema, *added])).write.parquet(sys.argv[2])
