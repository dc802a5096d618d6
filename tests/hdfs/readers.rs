//! Reading each file type back. A torn file makes them panic.

use std::io::Read;

fn take_int(file: &mut &[u8]) -> usize {
    u32::from_be_bytes(file.split_off(..4).unwrap().try_into().unwrap()) as usize
}

/// Hadoop's variable-length integer.
fn take_vint(file: &mut &[u8]) -> usize {
    match *file.split_off_first().unwrap() as i8 {
        small @ 0.. => small as usize,
        size => file
            .split_off(..(-112 - size) as usize)
            .unwrap()
            .iter()
            .fold(0, |sum, byte| sum << 8 | *byte as usize),
    }
}

fn take_bytes<'a>(file: &mut &'a [u8], length: fn(&mut &[u8]) -> usize) -> &'a [u8] {
    let length = length(file);
    file.split_off(..length).unwrap()
}

pub fn decompress(codec: &str, mut file: &[u8]) -> Vec<u8> {
    let mut plain = Vec::new();
    if codec == "lzop" {
        const HEADER_BYTES: usize = 38;
        file = file[HEADER_BYTES..].strip_suffix(&[0; 4]).expect("a trailer");
    }
    while !file.is_empty() {
        match codec {
            "none" => file.read_to_end(&mut plain),
            "gzip" => flate2::bufread::GzDecoder::new(&mut file).read_to_end(&mut plain),
            "deflate" => flate2::bufread::ZlibDecoder::new(&mut file).read_to_end(&mut plain),
            "bzip2" => bzip2::bufread::BzDecoder::new(&mut file).read_to_end(&mut plain),
            _ => {
                let (mut block, stored) = (vec![0; take_int(&mut file)], take_bytes(&mut file, take_int));
                match codec {
                    "snappy" => _ = snap::raw::Decoder::new().decompress(stored, &mut block).unwrap(),
                    _ if stored.len() == block.len() => block.copy_from_slice(stored),
                    _ => _ = lzokay::decompress::decompress(stored, &mut block).unwrap(),
                }
                block.as_slice().read_to_end(&mut plain)
            }
        }
        .unwrap();
    }
    plain
}

/// The values of a SequenceFile of `BytesWritable`.
pub fn sequence_values(codec: &str, file: &[u8]) -> Vec<String> {
    let mut file = file.strip_prefix(b"SEQ\x06").unwrap();
    (0..2).for_each(|_| _ = take_bytes(&mut file, take_vint));
    if file.split_off(..2).unwrap()[0] == 1 {
        take_bytes(&mut file, take_vint);
    }
    let (marker, mut values) = (&file.split_off(..20).unwrap()[4..], Vec::new());
    while !file.is_empty() {
        if codec == "none" {
            let length = take_int(&mut file);
            values.extend_from_slice(&file.split_off(..4 + length).unwrap()[12..]);
        } else {
            assert_eq!(&file.split_off(..20).unwrap()[4..], marker);
            take_vint(&mut file);
            let columns = [(); 4].map(|()| take_bytes(&mut file, take_vint));
            values.extend(decompress(codec, columns[3]));
        }
    }
    let mut values = values.as_slice();
    let next = || (!values.is_empty()).then(|| take_bytes(&mut values, take_int));
    std::iter::from_fn(next).map(|value| String::from_utf8(value.to_vec()).unwrap()).collect()
}
