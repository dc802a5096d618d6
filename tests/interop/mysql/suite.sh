# shellcheck shell=bash
# Debian's MariaDB, MySQL from conda-forge, and openssl for their certificates.
debian_packages mariadb-server-core mariadb-client-core openssl
conda_packages mysql-server=9.6 mysql-client=9.6
# shellcheck disable=SC2154
export MYSQL_TEST_BIN=$conda_bin
