# shellcheck shell=bash disable=SC2154,SC2034
# The server has no security plugin, so nginx stands before it for TLS and logins.
debian_packages curl nginx-light tinyproxy-bin
# It refuses to run as root, and another user cannot see into root's home.
if ((EUID == 0)); then
    cache=${INTEROP_CACHE:-/var/cache/logchute-interop}
fi
conda_packages opensearch=3.5.0
export OPENSEARCH_TEST_PREFIX=$conda_bin/..
