//! The HDFS sink on local files.
