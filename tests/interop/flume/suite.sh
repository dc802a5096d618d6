# shellcheck shell=bash
# Apache Flume 1.11.0, its SDK, Log4j's appender, and the usual command-line senders.
debian_packages bsdutils curl netcat-openbsd openssl rsyslog rsyslog-gnutls
java_classpath tests/interop/flume
# shellcheck disable=SC2154
export INTEROP_CLASSPATH=$classpath
