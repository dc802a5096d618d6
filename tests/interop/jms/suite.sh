# shellcheck shell=bash
# ActiveMQ Classic and Artemis, each with its own JMS client.
java_classpath tests/interop/jms
# shellcheck disable=SC2154
export INTEROP_CLASSPATH=$classpath
