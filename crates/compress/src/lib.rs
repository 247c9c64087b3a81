//! Deflate for what LiveSync sends: packs, and the bodies of HTTP requests and answers.
//!
//! A stream is any number of parts and then [`END`]. No part refers to another, so they can be made side by side, and
//! a reader can inflate each as soon as it arrives.
//!
//! ```
//! let stream = [&compress::part(b"one ")[..], &compress::part(b"two"), compress::END].concat();
//! assert_eq!(std::io::read_to_string(flate2::read::DeflateDecoder::new(&stream[..]))?, "one two");
//! # Ok::<(), std::io::Error>(())
//! ```

use zlib_rs::{Deflate, DeflateConfig, DeflateFlush, Strategy};

/// An empty block that is marked as the last.
pub const END: &[u8] = &[0x03, 0x00];
/// It names no file, time or system.
const GZIP_HEADER: &[u8] = &[0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];
/// A prime, so that the sample does not fall in step with rows of one length.
const SAMPLE_STEP: usize = 61;

/// One part of a raw deflate stream.
pub fn part(bytes: &[u8]) -> Vec<u8> {
    part_after(&[], bytes)
}

fn part_after(header: &[u8], bytes: &[u8]) -> Vec<u8> {
    // Encrypted or compressed data has no repeats. Coding its Base64 letters alone saves as much as a search for
    // repeats does, a quarter, in a third of the time.
    let strategy = if is_mostly_base64(bytes) { Strategy::HuffmanOnly } else { Strategy::Default };
    // Level 1 has a fixed code, which saves nothing on Base64.
    let config = DeflateConfig { level: 2, strategy, window_bits: -15, ..DeflateConfig::default() };
    let (mut deflate, mut part, mut buffer) =
        (Deflate::new_with_config(config), header.to_vec(), [0; 16 << 10]);
    // Only what is written to counts as memory in use.
    part.reserve_exact(bytes.len());
    loop {
        let (rest, before) = (&bytes[deflate.total_in() as usize..], deflate.total_out());
        deflate.compress(rest, &mut buffer, DeflateFlush::SyncFlush).expect("a new stream takes any bytes");
        let length = (deflate.total_out() - before) as usize;
        part.extend_from_slice(&buffer[..length]);
        if length < buffer.len() {
            break;
        }
    }
    part.shrink_to_fit();
    part
}

fn is_mostly_base64(bytes: &[u8]) -> bool {
    let sample = bytes.iter().step_by(SAMPLE_STEP);
    let size = sample.len();
    sample.filter(|byte| !byte.is_ascii_alphanumeric() && !b"+/".contains(byte)).count() < size / 8
}

/// A gzip stream, part by part.
#[derive(Default)]
pub struct Gzip {
    has_begun: bool,
    crc: u32,
    /// The format keeps only the low 32 bits.
    length: u32,
}

impl Gzip {
    /// A stream of one part.
    pub fn whole(bytes: &[u8]) -> Vec<u8> {
        let mut gzip = Self::default();
        let mut stream = gzip.part(bytes);
        let end = gzip.end();
        stream.reserve_exact(end.len());
        stream.extend(end);
        stream
    }

    /// The next bytes of the stream.
    pub fn part(&mut self, bytes: &[u8]) -> Vec<u8> {
        self.crc = zlib_rs::crc32::crc32(self.crc, bytes);
        self.length = self.length.wrapping_add(bytes.len() as u32);
        part_after(self.header(), bytes)
    }

    /// Its last bytes.
    pub fn end(mut self) -> Vec<u8> {
        [self.header(), END, &self.crc.to_le_bytes(), &self.length.to_le_bytes()].concat()
    }

    fn header(&mut self) -> &'static [u8] {
        if std::mem::replace(&mut self.has_begun, true) { &[] } else { GZIP_HEADER }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{self, Read};

    use super::*;

    #[test]
    fn parts_of_any_kind_make_one_stream_and_base64_loses_a_quarter() -> io::Result<()> {
        let mut random = fastrand::Rng::with_seed(1);
        let letters = Vec::from_iter((0..300_000).map(|_| random.alphanumeric() as u8));
        let noise = Vec::from_iter((0..1_000_000).map(|_| random.u8(..)));
        let text = "a note, and a note again\n".repeat(4_000).into_bytes();
        assert!(part(&letters).len() < letters.len() * 76 / 100 && part(&text).len() < text.len() / 20);

        for parts in [&[][..], &[&b""[..]], &[&text, b"", &letters, b"\n", &noise]] {
            let (mut gzip, mut read) = (Gzip::default(), Vec::new());
            let stream = [parts.iter().flat_map(|bytes| gzip.part(bytes)).collect(), gzip.end()].concat();
            flate2::read::GzDecoder::new(&stream[..]).read_to_end(&mut read)?;
            assert!(read == parts.concat());
        }
        Ok(())
    }
}
