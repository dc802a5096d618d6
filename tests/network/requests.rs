//! One event as each TCP listener's senders write it, so that a test can send it in pieces.

use crate::support::Listener;

pub const TCP_KINDS: [&str; 5] = ["avro", "thrift", "http", "netcat", "syslogtcp"];

/// A listener that takes what [`request`] makes.
pub fn listener(kind: &str, settings: &str) -> Listener {
    Listener::start(kind, &format!("{settings}; {}", if kind == "http" { "handler = blob" } else { "" }))
}

/// A connection's first request.
pub fn request(kind: &str, body: &[u8]) -> Vec<u8> {
    let sized = |bytes: &[u8]| [&(bytes.len() as u32).to_be_bytes(), bytes].concat();
    match kind {
        "avro" => {
            let hash = 0x86aadae2_c45474c0_fe93ffd0_f2350a65_u128.to_be_bytes();
            let length = [0, 7, 14, 21].map(|shift| (((2 * body.len()) >> shift) as u8) | 0x80);
            let call = [&hash[..], &[0], &hash, b"\x00\x00\x0cappend\x00", &length, &[0], body].concat();
            // Java cuts a message into buffers of this size.
            let buffers: Vec<Vec<u8>> = call.chunks(8192).map(sized).collect();
            [[1, buffers.len() as u32].map(u32::to_be_bytes).as_flattened(), &buffers.concat()].concat()
        }
        "thrift" => {
            let head = b"\x80\x01\x00\x01\x00\x00\x00\x06append\x00\x00\x00\x01\x0c\x00\x01\x0b\x00\x02";
            sized(&[head.as_slice(), &sized(body), &[0, 0]].concat())
        }
        "http" => {
            [format!("POST / HTTP/1.1\r\nContent-Length: {}\r\n\r\n", body.len()).as_bytes(), body].concat()
        }
        _ => [body, b"\n"].concat(),
    }
}
