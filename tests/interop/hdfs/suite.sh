# shellcheck shell=bash
# HDFS from Hadoop's own jars, a Kerberos KDC, and the lzop program.
debian_packages krb5-kdc krb5-admin-server lzop
java_classpath tests/interop/hdfs
# shellcheck disable=SC2154
export INTEROP_CLASSPATH=$classpath
export PATH=$PATH:/usr/sbin
# Each test has a cluster of its own.
export RUST_TEST_THREADS=${RUST_TEST_THREADS:-2}
