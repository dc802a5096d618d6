//! Thrift's compact and binary encodings. Strings are borrowed from the message, and no length is trusted.

// The compact encoding writes signed numbers as Avro does.
use crate::avro::binary::{put_count, take_long};
use crate::rpc::wire::{CUT_SHORT, WireError, take, take_chunk};
use crate::varint;

const MAX_DEPTH: usize = 32;
const COMPACT_MARK: u8 = 0x82;
const BINARY_MARK: u8 = 0x80;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::rpc) enum Encoding {
    Compact,
    Binary,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Bool,
    Byte,
    I16,
    I32,
    I64,
    Double,
    Bytes,
    List,
    Set,
    Map,
    Struct,
    Uuid,
}

impl Kind {
    const ALL: [Self; 12] = {
        use Kind::*;
        [Struct, Bytes, Map, List, I32, Bool, Byte, I16, I64, Double, Set, Uuid]
    };

    #[inline]
    fn code(self, encoding: Encoding) -> u8 {
        let (compact, binary) = match self {
            Self::Bool => (1, 2),
            Self::Byte => (3, 3),
            Self::I16 => (4, 6),
            Self::I32 => (5, 8),
            Self::I64 => (6, 10),
            Self::Double => (7, 4),
            Self::Bytes => (8, 11),
            Self::List => (9, 15),
            Self::Set => (10, 14),
            Self::Map => (11, 13),
            Self::Struct => (12, 12),
            Self::Uuid => (13, 16),
        };
        if encoding == Encoding::Compact { compact } else { binary }
    }
}

/// What a message begins with.
#[derive(Clone, Copy, Debug)]
pub(super) struct Head<'a> {
    pub kind: u8,
    pub name: &'a [u8],
    pub sequence: u32,
}

#[derive(Clone, Copy)]
pub(super) struct Reader<'a> {
    pub encoding: Encoding,
    rest: &'a [u8],
}

impl<'a> Reader<'a> {
    /// Reads a message's head. Its first byte says how it is encoded.
    pub fn open(message: &'a [u8]) -> Result<(Self, Head<'a>), WireError> {
        let reader = |encoding, rest| Self { encoding, rest };
        match *message {
            [COMPACT_MARK, kind, ref rest @ ..] if kind & 0x1f == 1 => {
                let mut reader = reader(Encoding::Compact, rest);
                let head = Head { kind: kind >> 5, sequence: reader.size()? as u32, name: reader.bytes()? };
                Ok((reader, head))
            }
            [BINARY_MARK, 1, _, kind, ref rest @ ..] => {
                let mut reader = reader(Encoding::Binary, rest);
                let head = Head { kind, name: reader.bytes()?, sequence: reader.size()? as u32 };
                Ok((reader, head))
            }
            // Old clients write no version.
            [0, 0, 0, ..] => {
                let mut reader = reader(Encoding::Binary, message);
                let head =
                    Head { name: reader.bytes()?, kind: reader.byte()?, sequence: reader.size()? as u32 };
                Ok((reader, head))
            }
            _ => Err(WireError::Malformed("it is not Thrift in frames")),
        }
    }

    /// Reads a struct. `field` gets each id and kind, and returns false to have the value skipped.
    #[inline]
    pub fn fields(
        &mut self,
        field: impl FnMut(&mut Self, i64, Kind) -> Result<bool, WireError>,
    ) -> Result<(), WireError> {
        self.fields_at(0, field)
    }

    #[inline]
    fn fields_at(
        &mut self,
        depth: usize,
        mut field: impl FnMut(&mut Self, i64, Kind) -> Result<bool, WireError>,
    ) -> Result<(), WireError> {
        let mut id = 0_i64;
        loop {
            let kind = match (self.byte()?, self.encoding) {
                (0, _) => return Ok(()),
                (code, Encoding::Binary) => {
                    id = i16::from_be_bytes(take_chunk(&mut self.rest)?).into();
                    self.kind(code)?
                }
                (code, Encoding::Compact) => {
                    id = if code < 0x10 {
                        take_long(&mut self.rest)?
                    } else {
                        id.wrapping_add((code >> 4).into())
                    };
                    self.kind(code & 0xf)?
                }
            };
            let has_value = kind != Kind::Bool || self.encoding == Encoding::Binary;
            if has_value && !field(self, id, kind)? {
                self.skip(kind, depth + 1)?;
            }
        }
    }

    /// The kind and number of a list's items.
    pub fn list(&mut self) -> Result<(Kind, u64), WireError> {
        match (self.byte()?, self.encoding) {
            (code, Encoding::Binary) => Ok((self.kind(code)?, self.size()?)),
            (code @ 0xf0.., Encoding::Compact) => Ok((self.kind(code & 0xf)?, self.size()?)),
            (code, Encoding::Compact) => Ok((self.kind(code & 0xf)?, (code >> 4).into())),
        }
    }

    /// The kinds of a map's keys and values, and their number.
    #[inline]
    pub fn map(&mut self) -> Result<([Kind; 2], u64), WireError> {
        let (codes, count) = match self.encoding {
            Encoding::Binary => (take_chunk(&mut self.rest)?, self.size()?),
            Encoding::Compact => match self.size()? {
                0 => ([0; 2], 0),
                count => self.byte().map(|codes| ([codes >> 4, codes & 0xf], count))?,
            },
        };
        Ok((if count == 0 { [Kind::Bytes; 2] } else { [self.kind(codes[0])?, self.kind(codes[1])?] }, count))
    }

    #[inline]
    pub fn bytes(&mut self) -> Result<&'a [u8], WireError> {
        let len = self.size()?;
        take(&mut self.rest, len)
    }

    pub fn i32(&mut self) -> Result<i64, WireError> {
        match self.encoding {
            Encoding::Compact => Ok(take_long(&mut self.rest)?),
            Encoding::Binary => Ok(i32::from_be_bytes(take_chunk(&mut self.rest)?).into()),
        }
    }

    /// Every value takes a byte or more, so a false count soon fails.
    fn skip(&mut self, kind: Kind, depth: usize) -> Result<(), WireError> {
        if depth > MAX_DEPTH {
            return Err(WireError::Malformed("it is nested too deeply"));
        }
        let len = match kind {
            Kind::I16 | Kind::I32 | Kind::I64 if self.encoding == Encoding::Compact => {
                return self.size().map(drop);
            }
            Kind::Bool | Kind::Byte => 1,
            Kind::I16 => 2,
            Kind::I32 => 4,
            Kind::I64 | Kind::Double => 8,
            Kind::Uuid => 16,
            Kind::Bytes => self.size()?,
            Kind::Struct => return self.fields_at(depth, |_, _, _| Ok(false)),
            Kind::List | Kind::Set => {
                let (kind, count) = self.list()?;
                return (0..count).try_for_each(|_| self.skip(kind, depth + 1));
            }
            Kind::Map => {
                let (kinds, count) = self.map()?;
                return (0..count).flat_map(|_| kinds).try_for_each(|kind| self.skip(kind, depth + 1));
            }
        };
        take(&mut self.rest, len).map(drop)
    }

    #[inline]
    fn kind(&self, code: u8) -> Result<Kind, WireError> {
        // The compact encoding has a code for true and another for false.
        let code = if (self.encoding, code) == (Encoding::Compact, 2) { 1 } else { code };
        let found = Kind::ALL.into_iter().find(|kind| kind.code(self.encoding) == code);
        found.ok_or(WireError::Malformed("a value has an unknown type"))
    }

    #[inline]
    fn size(&mut self) -> Result<u64, WireError> {
        match self.encoding {
            Encoding::Compact => varint::take(&mut self.rest).ok_or(CUT_SHORT),
            Encoding::Binary => Ok(u32::from_be_bytes(take_chunk(&mut self.rest)?).into()),
        }
    }

    #[inline]
    fn byte(&mut self) -> Result<u8, WireError> {
        self.rest.split_off_first().copied().ok_or(CUT_SHORT)
    }
}

pub(super) struct Writer<'a> {
    encoding: Encoding,
    out: &'a mut Vec<u8>,
}

impl<'a> Writer<'a> {
    pub fn open(out: &'a mut Vec<u8>, encoding: Encoding, head: Head<'_>) -> Self {
        let mut writer = Self { encoding, out };
        if encoding == Encoding::Compact {
            writer.out.extend([COMPACT_MARK, head.kind << 5 | 1]);
            writer.size(head.sequence as usize);
            writer.bytes(head.name);
        } else {
            writer.out.extend([BINARY_MARK, 1, 0, head.kind]);
            writer.bytes(head.name);
            writer.size(head.sequence as usize);
        }
        writer
    }

    /// Begins a field. Ids must count up by one from 1, or be 0 alone.
    pub fn field(&mut self, id: u8, kind: Kind) {
        let code = kind.code(self.encoding);
        match (self.encoding, id) {
            (Encoding::Binary, _) => self.out.extend([code, 0, id]),
            (Encoding::Compact, 0) => self.out.extend([code, 0]),
            (Encoding::Compact, _) => self.out.push(0x10 | code),
        }
    }

    pub fn end_struct(&mut self) {
        self.out.push(0);
    }

    pub fn list_of_structs(&mut self, count: usize) {
        let code = Kind::Struct.code(self.encoding);
        match self.encoding {
            Encoding::Compact if count < 15 => return self.out.push((count as u8) << 4 | code),
            Encoding::Compact => self.out.push(0xf0 | code),
            Encoding::Binary => self.out.push(code),
        }
        self.size(count);
    }

    pub fn map_of_strings(&mut self, count: usize) {
        let code = Kind::Bytes.code(self.encoding);
        if self.encoding == Encoding::Binary {
            self.out.extend([code; 2]);
        }
        self.size(count);
        if self.encoding == Encoding::Compact && count > 0 {
            self.out.push(code << 4 | code);
        }
    }

    pub fn bytes(&mut self, bytes: &[u8]) {
        self.size(bytes.len());
        self.out.extend_from_slice(bytes);
    }

    pub fn i32(&mut self, value: usize) {
        match self.encoding {
            Encoding::Compact => put_count(self.out, value),
            Encoding::Binary => self.size(value),
        }
    }

    fn size(&mut self, size: usize) {
        match self.encoding {
            Encoding::Compact => varint::put(self.out, size as u64),
            Encoding::Binary => self.out.extend((size as u32).to_be_bytes()),
        }
    }
}
