# shellcheck shell=bash disable=SC2154
# Three stores, of which Garage ignores conditional writes; AWS's own client; and two readers of the formats.
debian_packages curl
conda_packages seaweedfs=4.18 minio-server=2025.01.20.14.49.07 garage=2.2.0
python_packages boto3==1.45.11 duckdb==2.0.1 pyarrow==27.0.0 ruff
"$python_bin/ruff" check --no-cache tests/interop/s3
"$python_bin/ruff" format --no-cache --check tests/interop/s3
export S3_TEST_BIN=$conda_bin S3_TEST_PYTHON=$python_bin/python
# No test may find a real login, or ask a metadata service for one.
unset "${!AWS_@}"
export AWS_EC2_METADATA_DISABLED=true AWS_CONFIG_FILE=/dev/null AWS_SHARED_CREDENTIALS_FILE=/dev/null
