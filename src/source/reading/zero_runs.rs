//! Finding the zeros that stand where a writer has made room and not yet written.

/// A shorter run of zeros within a file is taken for text.
const MIN_RUN: [u8; 16] = [0; 16];
/// A run that stays is left out from this length on. A shorter one is part of its line.
const MIN_HOLE_BYTES: usize = 512;

/// Whether `bytes`, which end a file, may change although the file only grows.
pub(crate) fn may_be_unfilled(bytes: &[u8]) -> bool {
    // UTF-16 can end in one zero too, but then it has others.
    let ends_in_only_zero = memchr::memchr(0, bytes).is_some_and(|first| first + 1 == bytes.len());
    ends_in_only_zero || bytes.ends_with(&[0; 2]) || find_run(bytes).is_some()
}

/// The index of the first zeros from `start` on that are not text, in characters of `unit` bytes.
/// Those before the index `final_to` will stay zeros.
pub(super) fn find_zeros(
    bytes: &[u8],
    start: usize,
    unit: usize,
    final_to: u64,
    ends_file: bool,
) -> Option<usize> {
    let whole_character = |at: usize| Some(at.next_multiple_of(unit)).filter(|at| *at < bytes.len());
    if bytes[..start].ends_with(&MIN_RUN) && bytes[start..].starts_with(&MIN_RUN[..unit]) {
        return Some(start);
    }
    let mut from = start;
    while let Some(at) = find_run(&bytes[from..]).map(|at| from + at) {
        from = at + bytes[at..].iter().take(MIN_HOLE_BYTES).take_while(|byte| **byte == 0).count();
        let is_cut_off = from == bytes.len();
        if from - at == MIN_HOLE_BYTES || if is_cut_off { ends_file } else { at as u64 >= final_to } {
            return whole_character(at);
        }
    }
    let trailing = bytes[start..].iter().rev().take_while(|byte| **byte == 0).count();
    whole_character(bytes.len() - trailing).filter(|_| ends_file)
}

fn find_run(bytes: &[u8]) -> Option<usize> {
    // Most text has no zero at all, and that is the fastest to find out.
    let first = memchr::memchr(0, bytes)?;
    memchr::memmem::find(&bytes[first..], &MIN_RUN).map(|at| first + at)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn around(zeros: usize) -> Vec<u8> {
        [b"a\n", &vec![0; zeros][..], b"b\n"].concat()
    }

    #[test]
    fn short_runs_are_text_once_they_are_final_and_long_ones_never() {
        let find = |zeros, final_to| find_zeros(&around(zeros), 0, 1, final_to, true);
        assert_eq!([15, 16, 511, 512].map(|zeros| find(zeros, 0)), [None, Some(2), Some(2), Some(2)]);
        assert_eq!([15, 16, 511, 512].map(|zeros| find(zeros, 3)), [None, None, None, Some(2)]);
    }

    #[test]
    fn zeros_at_the_end_of_a_file_are_whole_characters() {
        assert_eq!(find_zeros(b"a\n\0", 0, 1, 0, true), Some(2));
        assert_eq!(find_zeros(b"a\n\0", 0, 1, 0, false), None);
        assert_eq!(find_zeros(b"a\0\n\0", 0, 2, 0, true), None);
        assert_eq!(find_zeros(b"a\0\n\0\0\0", 0, 2, 0, true), Some(4));
    }
}
