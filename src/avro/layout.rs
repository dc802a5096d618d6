//! Finds the end of an Avro record, without building its values and without recursion.

use super::binary::{DecodeError, take_block_count, take_bytes, take_fixed, take_long};

/// How deep a record's values may nest, which only a schema that refers to itself allows.
const MAX_DEPTH: usize = 100_000;
/// Values can take no bytes, so a record's size alone does not bound their number.
const MAX_VALUES: usize = 100_000;
const MAX_VALUES_IN_A_BLOCK: usize = 10_000_000;
const MAX_VALUES_PER_BYTE: usize = 16;

/// A place in [`Layout::types`].
pub(super) type TypeId = usize;

#[derive(Debug)]
pub(super) enum Type {
    /// This many bytes.
    Fixed(usize),
    Int,
    Long,
    Bytes,
    /// One of this many symbols.
    Enum(usize),
    Union(Vec<TypeId>),
    Array(TypeId),
    Map(TypeId),
    Record(Vec<TypeId>),
}

#[derive(Debug)]
pub(crate) struct Layout {
    pub(super) types: Vec<Type>,
    pub(super) root: TypeId,
}

/// A value that has been begun.
enum Open<'a> {
    /// The fields that are left.
    Record(&'a [TypeId]),
    /// An array or a map, with the items that are left in its current block.
    Items { item: TypeId, has_keys: bool, left: u64 },
}

impl Layout {
    /// Advances `rest` past one record.
    pub(crate) fn skip_record(&self, rest: &mut &[u8]) -> Result<(), DecodeError> {
        self.skip_within(&mut (MAX_VALUES + MAX_VALUES_PER_BYTE * rest.len()), rest)
    }

    /// The first `count` records of a block. They share one limit, so that the time is linear in its size.
    pub(crate) fn records<'a>(
        &self,
        mut rest: &'a [u8],
        count: usize,
    ) -> impl Iterator<Item = Result<&'a [u8], DecodeError>> {
        let mut values_left = MAX_VALUES_IN_A_BLOCK + MAX_VALUES_PER_BYTE * rest.len();
        (0..count).map(move |_| {
            let start = rest;
            self.skip_within(&mut values_left, &mut rest).map(|()| &start[..start.len() - rest.len()])
        })
    }

    fn skip_within(&self, values_left: &mut usize, rest: &mut &[u8]) -> Result<(), DecodeError> {
        let (mut open, mut next) = (Vec::new(), self.root);
        while *values_left > 0 {
            *values_left -= 1;
            match &self.types[next] {
                Type::Fixed(len) => drop(take_fixed(rest, *len)?),
                Type::Int => drop(take_int(rest)?),
                Type::Long => drop(take_long(rest)?),
                Type::Bytes => drop(take_bytes(rest)?),
                Type::Enum(symbols) => drop(take_index(rest, *symbols)?),
                Type::Union(members) => {
                    next = members[take_index(rest, members.len())?];
                    continue;
                }
                _ if open.len() == MAX_DEPTH => break,
                Type::Array(item) => open.push(Open::Items { item: *item, has_keys: false, left: 0 }),
                Type::Map(item) => open.push(Open::Items { item: *item, has_keys: true, left: 0 }),
                Type::Record(fields) => open.push(Open::Record(fields)),
            }
            next = loop {
                let Some(innermost) = open.last_mut() else { return Ok(()) };
                match innermost.next(rest)? {
                    Some(next) => break next,
                    None => open.pop(),
                };
            };
        }
        Err(DecodeError::Endless(MAX_DEPTH))
    }
}

impl Open<'_> {
    /// Advances to its next member, and gives that one's type.
    fn next(&mut self, rest: &mut &[u8]) -> Result<Option<TypeId>, DecodeError> {
        let (item, has_keys, left) = match self {
            Self::Record(fields) => return Ok(fields.split_off_first().copied()),
            Self::Items { item, has_keys, left } => (*item, *has_keys, left),
        };
        if *left == 0 {
            *left = take_block_count(rest)?;
        }
        if *left == 0 {
            return Ok(None);
        }
        *left -= 1;
        if has_keys {
            take_bytes(rest)?;
        }
        Ok(Some(item))
    }
}

fn take_int(rest: &mut &[u8]) -> Result<i32, DecodeError> {
    let before = rest.len();
    take_long(rest)?.try_into().ok().filter(|_| before - rest.len() <= 5).ok_or(DecodeError::Range)
}

fn take_index(rest: &mut &[u8], count: usize) -> Result<usize, DecodeError> {
    take_int(rest)?.try_into().ok().filter(|index| *index < count).ok_or(DecodeError::Range)
}
