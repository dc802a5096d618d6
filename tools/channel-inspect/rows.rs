//! How `dump` shows a record.

use std::io::{self, Write};

use clap::ValueEnum;
use logchute::inspect::{Details, Row};
use logchute::internals::cli::escape;
use serde::Serialize;

const HEX_ROW_BYTES: usize = 16;

pub struct Table {
    hex: bool,
    file: String,
}

impl Table {
    pub fn new(hex: bool) -> Self {
        Self { hex, file: String::new() }
    }

    pub fn write(&mut self, out: &mut impl Write, row: &Row<'_>) -> io::Result<()> {
        if self.file != row.file {
            row.file.clone_into(&mut self.file);
            writeln!(out, "== {}", row.file)?;
            columns(out, ["offset", "type", "transaction", "seq", "time"])?;
            writeln!(out, " contents")?;
        }
        let kind = row.record_type.to_possible_value();
        let or_dash = |text: String| if text.is_empty() { "-".into() } else { text };
        let time = or_dash(row.time.map(|time| time.to_string()).unwrap_or_default());
        let (offset, seq) = (row.offset.to_string(), or_dash(row.seq.to_string()));
        columns(
            out,
            [
                &offset,
                kind.as_ref().map_or("", |it| it.get_name()),
                row.transaction.unwrap_or("-"),
                &seq,
                &time,
            ],
        )?;
        match &row.details {
            Details::Text { detail } => writeln!(out, " {}", escape(detail)),
            Details::Event { queued, event } => {
                let state = queued.map_or("", |queued| if queued { " queued" } else { " gone  " });
                writeln!(out, "{state} {}", self::event(event.0))?;
                if self.hex { hex_rows(out, event.0.body) } else { Ok(()) }
            }
        }
    }
}

/// `{key=value, ...} body`, escaped.
pub fn event(event: logchute::EventRef<'_>) -> String {
    let headers: Vec<_> =
        event.headers.iter().map(|(key, value)| format!("{}={}", escape(key), escape(value))).collect();
    format!("{{{}}} {}", headers.join(", "), escape(event.body))
}

/// The row, with `body_hex` if that is asked for.
pub fn with_hex<'a>(row: &'a Row<'a>, wanted: bool) -> impl Serialize {
    #[derive(Serialize)]
    struct WithHex<'a> {
        #[serde(flatten)]
        row: &'a Row<'a>,
        #[serde(skip_serializing_if = "Option::is_none")]
        body_hex: Option<String>,
    }
    let body_hex = match &row.details {
        Details::Event { event, .. } if wanted => Some(hex(event.0.body, "")),
        _ => None,
    };
    WithHex { row, body_hex }
}

fn columns(out: &mut impl Write, [offset, kind, transaction, seq, time]: [&str; 5]) -> io::Result<()> {
    write!(out, "{offset:>9} {kind:<9} {transaction:<13} {seq:<13} {time:<24}")
}

fn hex_rows(out: &mut impl Write, body: &[u8]) -> io::Result<()> {
    body.chunks(HEX_ROW_BYTES).enumerate().try_for_each(|(index, bytes)| {
        let plain = |byte: &u8| if matches!(byte, b' '..=b'~') { char::from(*byte) } else { '.' };
        let text: String = bytes.iter().map(plain).collect();
        writeln!(out, "{:10}{:08x}  {:<48} {text}", "", index * HEX_ROW_BYTES, hex(bytes, " "))
    })
}

fn hex(bytes: &[u8], after_each: &str) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}{after_each}")).collect()
}
