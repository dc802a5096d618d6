//! The JKS library allocates whatever a file's counts and lengths say, so they are checked first.

use std::io::{self, ErrorKind};

use byteorder::{BigEndian, ReadBytesExt};

const KEY_ENTRY: u32 = 1;
const MAGIC_BYTES: usize = 4;
const TIME_BYTES: usize = 8;

/// Whether every entry that a JKS file announces is within it.
pub(super) fn lengths_fit(mut file: &[u8]) -> bool {
    skip_entries(&mut file).is_ok()
}

fn skip_entries(rest: &mut &[u8]) -> io::Result<()> {
    skip(rest, MAGIC_BYTES)?;
    let version = rest.read_u32::<BigEndian>()?;
    for _ in 0..rest.read_u32::<BigEndian>()? {
        let kind = rest.read_u32::<BigEndian>()?;
        skip_counted(rest, size_of::<u16>())?;
        skip(rest, TIME_BYTES)?;
        let mut certificates = 1;
        if kind == KEY_ENTRY {
            skip_counted(rest, size_of::<u32>())?;
            certificates = rest.read_u32::<BigEndian>()?;
        }
        for _ in 0..certificates {
            if version > 1 {
                skip_counted(rest, size_of::<u16>())?;
            }
            skip_counted(rest, size_of::<u32>())?;
        }
    }
    Ok(())
}

/// Skips bytes behind their length, which takes `width` bytes.
fn skip_counted(rest: &mut &[u8], width: usize) -> io::Result<()> {
    rest.read_uint::<BigEndian>(width).and_then(|len| skip(rest, len as usize))
}

fn skip(rest: &mut &[u8], len: usize) -> io::Result<()> {
    rest.split_off(..len).map(drop).ok_or(ErrorKind::UnexpectedEof.into())
}
