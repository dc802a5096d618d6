# shellcheck shell=bash
debian_packages clickhouse-server curl tinyproxy-bin
