"""Reads what the sinks have written, with other people's code."""

import json
import sys
from pathlib import Path


def download(endpoint, key_id, secret, bucket, target):
    """Saves each object under a number, and prints its key."""
    import boto3

    client = boto3.client(
        "s3",
        endpoint_url=endpoint,
        aws_access_key_id=key_id,
        aws_secret_access_key=secret,
        region_name="us-east-1",
    )
    pages = client.get_paginator("list_objects_v2").paginate(Bucket=bucket)
    keys = [entry["Key"] for page in pages for entry in page.get("Contents", [])]
    for number, key in enumerate(keys):
        body = client.get_object(Bucket=bucket, Key=key)["Body"].read()
        Path(target, str(number)).write_bytes(body)
    print(json.dumps(keys))


def query(sql):
    import duckdb

    settings = {"autoinstall_known_extensions": False}
    print(json.dumps(duckdb.connect(config=settings).sql(sql).fetchall(), default=repr))


def parquet_rows(*paths):
    from pyarrow import parquet

    rows = [row for path in paths for row in parquet.read_table(path).to_pylist()]
    print(json.dumps(rows, default=str))


globals()[sys.argv[1]](*sys.argv[2:])
