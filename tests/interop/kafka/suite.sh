# shellcheck shell=bash
# A Kafka broker in KRaft mode, and Kafka's own Java client.
java_classpath tests/interop/kafka
# shellcheck disable=SC2154
export INTEROP_CLASSPATH=$classpath
