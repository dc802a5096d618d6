//! Character sets under Java's names.

use encoding_rs::{DecoderResult, EncoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE};

use crate::config::{Choice, Value};

/// A character set. The default is UTF-8.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Charset(Kind);

/// encoding_rs reads the labels of ASCII and Latin-1 as Windows-1252, and cannot write UTF-16.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Kind {
    #[default]
    Utf8,
    Ascii,
    Latin1,
    /// Big-endian, unless a byte order mark says otherwise.
    Utf16,
    Utf16Be,
    Utf16Le,
    Other(&'static Encoding),
}

/// What to do with bytes that are not text in their character set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DecodeErrorPolicy {
    /// Report an error.
    Fail,
    /// Write U+FFFD.
    Replace,
    /// Leave them out.
    Ignore,
}

impl Choice for DecodeErrorPolicy {
    const CHOICES: &'static [(&'static str, Self)] =
        &[("FAIL", Self::Fail), ("REPLACE", Self::Replace), ("IGNORE", Self::Ignore)];
}

impl Value for Charset {
    fn parse(text: &str) -> Result<Self, String> {
        Ok(Self(match text.to_ascii_lowercase().replace(['-', '_'], "").as_str() {
            "utf8" => Kind::Utf8,
            "ascii" | "usascii" => Kind::Ascii,
            "iso88591" | "88591" | "latin1" | "l1" => Kind::Latin1,
            "utf16" | "unicode" => Kind::Utf16,
            "utf16be" => Kind::Utf16Be,
            "utf16le" => Kind::Utf16Le,
            "ms936" | "cp936" => Kind::Other(encoding_rs::GBK),
            "ms949" | "cp949" => Kind::Other(encoding_rs::EUC_KR),
            "ms950" | "cp950" => Kind::Other(encoding_rs::BIG5),
            _ => {
                let find = |label: &str| Encoding::for_label_no_replacement(label.as_bytes());
                let encoding = find(text).or_else(|| find(&text.replace('_', "-")));
                return encoding.map(Self::of).ok_or_else(|| {
                    format!("`{text}` is not a supported character set, such as UTF-8, UTF-16 or ISO-8859-1")
                });
            }
        }))
    }
}

impl Charset {
    /// UTF-8.
    pub const UTF_8: Self = Self(Kind::Utf8);

    fn of(encoding: &'static Encoding) -> Self {
        let own = [(UTF_8, Kind::Utf8), (UTF_16BE, Kind::Utf16Be), (UTF_16LE, Kind::Utf16Le)];
        Self(
            own.iter().find(|(known, _)| *known == encoding).map_or(Kind::Other(encoding), |(_, kind)| *kind),
        )
    }

    /// Its name.
    pub fn name(self) -> &'static str {
        match self.0 {
            Kind::Ascii => "US-ASCII",
            Kind::Latin1 => "ISO-8859-1",
            _ => self.encoding().name(),
        }
    }

    fn encoding(self) -> &'static Encoding {
        match self.0 {
            Kind::Utf8 => UTF_8,
            Kind::Ascii | Kind::Latin1 => encoding_rs::WINDOWS_1252,
            Kind::Utf16 | Kind::Utf16Be => UTF_16BE,
            Kind::Utf16Le => UTF_16LE,
            Kind::Other(encoding) => encoding,
        }
    }

    /// The character set of a stream that begins with `head`, and the length of its byte order mark.
    pub(crate) fn after_mark(self, head: &[u8]) -> (Self, usize) {
        match (self.0, Encoding::for_bom(head)) {
            (Kind::Ascii | Kind::Latin1 | Kind::Other(_), _) | (_, None) => (self, 0),
            (_, Some((encoding, len))) => (Self::of(encoding), len),
        }
    }

    /// The bytes of CR LF.
    #[inline]
    pub(crate) fn line_end(self) -> &'static [u8] {
        match self.0 {
            Kind::Utf16 | Kind::Utf16Be => b"\0\r\0\n",
            Kind::Utf16Le => b"\r\0\n\0",
            _ => b"\r\n",
        }
    }

    /// The bytes that the first `count` characters of `text` take.
    pub(crate) fn prefix_len(self, text: &[u8], count: usize) -> usize {
        if self.0 == Kind::Utf8 {
            let lengths = text.utf8_chunks().flat_map(|chunk| {
                chunk
                    .valid()
                    .chars()
                    .map(char::len_utf8)
                    .chain(Some(chunk.invalid().len()).filter(|n| *n > 0))
            });
            return lengths.take(count).sum();
        }
        let mut decoder = self.encoding().new_decoder_without_bom_handling();
        let mut ends = (1..=text.len())
            .filter(|&end| decoder.decode_to_utf16(&text[end - 1..end], &mut [0; 8], false).2 > 0);
        ends.nth(count.saturating_sub(1)).unwrap_or(text.len())
    }

    /// Appends the text of `bytes` to `out`. False if the policy is to fail, and they are not text.
    pub fn decode(self, mut bytes: &[u8], policy: DecodeErrorPolicy, out: &mut String) -> bool {
        let malformed = |out: &mut String| {
            if policy == DecodeErrorPolicy::Replace {
                out.push(char::REPLACEMENT_CHARACTER);
            }
            policy != DecodeErrorPolicy::Fail
        };
        if let Kind::Ascii | Kind::Latin1 = self.0 {
            for &byte in bytes {
                if byte.is_ascii() || self.0 == Kind::Latin1 {
                    out.push(byte.into());
                } else if !malformed(out) {
                    return false;
                }
            }
            return true;
        }
        let is_swapped = self.0 == Kind::Utf16 && bytes.starts_with(b"\xff\xfe");
        let mut decoder =
            if is_swapped { UTF_16LE } else { self.encoding() }.new_decoder_without_bom_handling();
        loop {
            out.reserve(bytes.len() + 16);
            let (result, read) = decoder.decode_to_string_without_replacement(bytes, out, true);
            bytes = &bytes[read..];
            match result {
                DecoderResult::InputEmpty => return true,
                DecoderResult::Malformed(..) if !malformed(out) => return false,
                _ => {}
            }
        }
    }

    /// Appends `text` to `out`. False if it has a character that this set lacks, which becomes `?`.
    pub fn encode(self, mut text: &str, out: &mut Vec<u8>) -> bool {
        let mut complete = true;
        match self.0 {
            Kind::Utf8 => out.extend_from_slice(text.as_bytes()),
            Kind::Ascii | Kind::Latin1 => out.extend(text.chars().map(|character| {
                let byte = u8::try_from(character).ok().filter(|b| b.is_ascii() || self.0 == Kind::Latin1);
                complete &= byte.is_some();
                byte.unwrap_or(b'?')
            })),
            Kind::Utf16 => {
                out.extend([0xfeff].into_iter().chain(text.encode_utf16()).flat_map(u16::to_be_bytes))
            }
            Kind::Utf16Be => out.extend(text.encode_utf16().flat_map(u16::to_be_bytes)),
            Kind::Utf16Le => out.extend(text.encode_utf16().flat_map(u16::to_le_bytes)),
            Kind::Other(encoding) => {
                let mut encoder = encoding.new_encoder();
                loop {
                    out.reserve(text.len() + 16);
                    let (result, read) = encoder.encode_from_utf8_to_vec_without_replacement(text, out, true);
                    text = &text[read..];
                    match result {
                        EncoderResult::InputEmpty => break,
                        EncoderResult::OutputFull => {}
                        EncoderResult::Unmappable(_) => {
                            complete = false;
                            out.push(b'?');
                        }
                    }
                }
            }
        }
        complete
    }
}
