# shellcheck shell=bash
# taildir beside the real logrotate, with each of the packers that it can unpack.
debian_packages logrotate gzip zstd xz-utils bzip2
