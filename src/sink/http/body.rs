//! The bodies of the `http` sink's requests.

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;

use crate::config::Choice;
use crate::json;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum BatchFormat {
    Lines,
    JsonArray,
}

impl Choice for BatchFormat {
    const CHOICES: &'static [(&'static str, Self)] =
        &[("lines", Self::Lines), ("json-array", Self::JsonArray)];
}

pub(super) struct BodyFormat {
    /// Unset, a request has one event.
    pub batch: Option<BatchFormat>,
    pub prefix: String,
    pub suffix: String,
    pub is_gzip: bool,
}

impl BodyFormat {
    /// What stands for an event in a request, or why nothing can.
    pub fn item(&self, body: &[u8]) -> Result<Vec<u8>, &'static str> {
        let Some(format) = self.batch else { return Ok(body.to_vec()) };
        let line = body.strip_suffix(b"\n").unwrap_or(body);
        if format == BatchFormat::Lines && memchr::memchr(b'\n', line).is_none() {
            return Ok([line, b"\n"].concat());
        }
        let (text, mut item) = (str::from_utf8(body).ok(), Vec::with_capacity(body.len() + 2));
        match (format, text.and_then(json::parse), text) {
            (_, Some(value), _) => json::push_on_one_line(&mut item, value.get().as_bytes()),
            (BatchFormat::JsonArray, None, Some(text)) => json::push_string(&mut item, text),
            (BatchFormat::JsonArray, None, None) => return Err("its body is not UTF-8, which JSON must be"),
            (BatchFormat::Lines, None, _) => {
                return Err("its body has several lines, which would pass for several events");
            }
        }
        item.extend((format == BatchFormat::Lines).then_some(b'\n'));
        Ok(item)
    }

    pub fn join<'a>(&self, items: impl Iterator<Item = &'a [u8]>) -> io::Result<Vec<u8>> {
        let [open, between, close] =
            if self.batch == Some(BatchFormat::JsonArray) { ["[", ",", "]"] } else { [""; 3] };
        let items = Vec::from_iter(items).join(between.as_bytes());
        let body =
            [self.prefix.as_bytes(), open.as_bytes(), &items, close.as_bytes(), self.suffix.as_bytes()]
                .concat();
        if !self.is_gzip {
            return Ok(body);
        }
        let mut packer = GzEncoder::new(Vec::new(), Compression::fast());
        packer.write_all(&body).and_then(|()| packer.finish())
    }
}
