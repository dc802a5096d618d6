# shellcheck shell=bash
# The status page in Chromium.
command -v chromium >/dev/null || debian_packages chromium
