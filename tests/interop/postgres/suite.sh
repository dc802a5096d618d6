# shellcheck shell=bash
# Debian's PostgreSQL, and openssl for its certificate.
debian_packages postgresql openssl
POSTGRES_TEST_BIN=$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -1)
export POSTGRES_TEST_BIN
