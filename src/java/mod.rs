//! Java's regular expressions and date patterns.
