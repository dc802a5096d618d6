//! As much of Java's object serialization as a JCEKS store uses: one object, whose fields are strings, byte arrays
//! and enums. Nothing is copied, and no length is believed before its bytes are seen.

const NULL: u8 = 0x70;
const REFERENCE: u8 = 0x71;
const CLASS: u8 = 0x72;
const OBJECT: u8 = 0x73;
const STRING: u8 = 0x74;
const ARRAY: u8 = 0x75;
const END: u8 = 0x78;
const ENUM: u8 = 0x7e;
const FIRST_HANDLE: u32 = 0x7e_0000;
/// These also bound the depth of the recursion. A real key has about ten handles and four fields.
const MAX_HANDLES: usize = 64;
const MAX_FIELDS: usize = 32;

/// An object's fields, by name. A null or an enum has no bytes.
pub(super) struct Object<'a>(Vec<(&'a [u8], &'a [u8])>);

impl<'a> Object<'a> {
    pub fn field(&self, name: &str) -> Option<&'a [u8]> {
        self.0.iter().find(|(field, _)| *field == name.as_bytes()).map(|(_, value)| *value)
    }
}

/// What a later part of the stream can refer back to.
#[derive(Clone)]
enum Handle<'a> {
    /// The names of its fields, after those of its ancestors.
    Class(Vec<&'a [u8]>),
    Bytes(&'a [u8]),
}

struct Stream<'a> {
    rest: &'a [u8],
    handles: Vec<Handle<'a>>,
}

/// Takes a stream with one object off the front of `bytes`.
pub(super) fn read<'a>(bytes: &mut &'a [u8]) -> Option<Object<'a>> {
    let mut stream = Stream { rest: bytes.strip_prefix(&[0xac, 0xed, 0, 5, OBJECT])?, handles: Vec::new() };
    let names = stream.class()?;
    stream.remember(&[])?;
    let fields = names.into_iter().map(|name| Some((name, stream.value()?))).collect::<Option<_>>()?;
    *bytes = stream.rest;
    Some(Object(fields))
}

impl<'a> Stream<'a> {
    fn class(&mut self) -> Option<Vec<&'a [u8]>> {
        match take_array(&mut self.rest)? {
            [NULL] => return Some(Vec::new()),
            [REFERENCE] => return if let Handle::Class(names) = self.recall()? { Some(names) } else { None },
            [CLASS] => {}
            _ => return None,
        }
        let (_name, _version_and_flags) = (take_text(&mut self.rest)?, take_array::<9>(&mut self.rest)?);
        let (handle, mut names) = (self.handles.len(), Vec::new());
        self.remember(&[])?;
        for _ in 0..u16::from_be_bytes(take_array(&mut self.rest)?) {
            let [b'L' | b'['] = take_array(&mut self.rest)? else { return None };
            names.push(take_text(&mut self.rest)?);
            let _type = self.string()?;
        }
        self.rest = self.rest.strip_prefix(&[END])?;
        let names = Some([self.class()?, names].concat()).filter(|names| names.len() <= MAX_FIELDS)?;
        self.handles[handle] = Handle::Class(names.clone());
        Some(names)
    }

    fn value(&mut self) -> Option<&'a [u8]> {
        let tag @ (NULL | ARRAY | ENUM) = *self.rest.first()? else { return self.string() };
        self.rest = &self.rest[1..];
        if tag == NULL {
            return Some(&[]);
        }
        self.class()?;
        if tag == ARRAY {
            return take_bytes(&mut self.rest).and_then(|bytes| self.remember(bytes));
        }
        let (nothing, _constant) = (self.remember(&[])?, self.string()?);
        Some(nothing)
    }

    /// A new string, or a reference to an earlier string or array.
    fn string(&mut self) -> Option<&'a [u8]> {
        match take_array(&mut self.rest)? {
            [STRING] => take_text(&mut self.rest).and_then(|text| self.remember(text)),
            [REFERENCE] if let Some(Handle::Bytes(bytes)) = self.recall() => Some(bytes),
            _ => None,
        }
    }

    fn remember(&mut self, bytes: &'a [u8]) -> Option<&'a [u8]> {
        self.handles.push(Handle::Bytes(bytes));
        (self.handles.len() <= MAX_HANDLES).then_some(bytes)
    }

    fn recall(&mut self) -> Option<Handle<'a>> {
        let index = u32::from_be_bytes(take_array(&mut self.rest)?).checked_sub(FIRST_HANDLE)?;
        self.handles.get(index as usize).cloned()
    }
}

pub(super) fn take_array<const N: usize>(rest: &mut &[u8]) -> Option<[u8; N]> {
    rest.split_off(..N)?.try_into().ok()
}

/// Takes bytes that follow a length of 16 bits.
pub(super) fn take_text<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = u16::from_be_bytes(take_array(rest)?);
    rest.split_off(..usize::from(len))
}

/// Takes bytes that follow a length of 32 bits.
pub(super) fn take_bytes<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = u32::from_be_bytes(take_array(rest)?);
    rest.split_off(..len as usize)
}
