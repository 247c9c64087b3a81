//! The splitter `v3-rabin-karp`, in the variant that official peers use since generation 13.

use std::io::{self, Read};

use base64_simd::STANDARD as BASE64;
use datastructure::{Chunk, ChunkId, ContentKind};

use crate::{Codec, Format};

/// The hash covers this many bytes. Every piece is longer, so the hash can start afresh after each cut.
const WINDOW: usize = 48;
const BASE: u32 = 31;
/// The largest piece, and the size from which text is cut like binary content.
const LARGE: usize = 4 << 20;
/// A cut waits for the end of a character, so it may need to see this far beyond the maximum.
const OVERRUN: usize = 4;

/// A chunk with its id.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Piece {
    /// The id, as a file's `children` lists it.
    pub id: ChunkId,
    /// The content.
    pub chunk: Chunk,
}

/// Why a file cannot be split.
#[derive(Debug, thiserror::Error)]
pub enum SplitError {
    /// Reading failed, or gave another number of bytes than was announced.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The file has a text suffix but is not UTF-8. Official peers would garble it, however it was stored.
    #[error("the file is not UTF-8, which LiveSync requires of a file with this suffix")]
    NotUtf8,
}

/// How a file of this name is stored. As upstream, the suffix is case-sensitive, and JSON counts as binary.
pub fn content_kind(path: &str) -> ContentKind {
    match path.rsplit_once('.') {
        Some((_, "md" | "txt" | "canvas" | "svg" | "html" | "csv" | "css" | "js" | "xml")) => {
            ContentKind::Text
        }
        _ => ContentKind::Binary,
    }
}

impl Codec {
    /// Cuts `size` bytes into pieces, holding only a few of them in memory. The first error ends the iteration.
    pub fn split<'a, R: Read>(
        &'a self,
        path: &str,
        size: u64,
        reader: R,
    ) -> impl Iterator<Item = Result<Piece, SplitError>> + use<'a, R> {
        let cutter = Cutter::new(&self.format, content_kind(path) == ContentKind::Text, size);
        let mut splitter =
            Some(Splitter { cutter, reader, unread: Some(size), buffer: Vec::new(), start: 0 });
        std::iter::from_fn(move || {
            let next = splitter.as_mut()?.next_chunk();
            if next.is_err() {
                splitter = None;
            }
            Some(next.transpose()?.map(|chunk| Piece { id: self.chunk_id(&chunk), chunk }))
        })
    }
}

struct Splitter<R> {
    cutter: Cutter,
    reader: R,
    /// The bytes still to come, or `None` once the end was seen.
    unread: Option<u64>,
    buffer: Vec<u8>,
    start: usize,
}

impl<R: Read> Splitter<R> {
    fn next_chunk(&mut self) -> Result<Option<Chunk>, SplitError> {
        self.refill()?;
        let rest = &self.buffer[self.start..];
        if rest.is_empty() {
            return Ok(None);
        }
        let piece = &rest[..self.cutter.cut(rest)];
        self.start += piece.len();
        let data = if self.cutter.text {
            str::from_utf8(piece).map_err(|_| SplitError::NotUtf8)?.to_owned()
        } else {
            BASE64.encode_to_string(piece)
        };
        Ok(Some(Chunk { data }))
    }

    fn refill(&mut self) -> io::Result<()> {
        let is_short = self.buffer.len() - self.start < self.cutter.max + OVERRUN;
        let Some(unread) = self.unread.filter(|_| is_short) else { return Ok(()) };
        self.buffer.drain(..self.start);
        self.start = 0;

        let block = (4 * self.cutter.max).max(64 << 10) as u64;
        // Asking for one byte too many shows whether the file has grown.
        let wanted = block.min(unread.saturating_add(1));
        self.buffer.reserve_exact(wanted as usize);
        let read = self.reader.by_ref().take(wanted).read_to_end(&mut self.buffer)? as u64;
        if read != wanted.min(unread) {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "the file changed while it was read"));
        }
        self.unread = (read == wanted).then_some(unread - read);
        Ok(())
    }
}

struct Cutter {
    text: bool,
    min: usize,
    max: usize,
    /// 2⁶⁴ divided by the average size, rounded up. It turns the remainder test into one multiplication.
    reciprocal: u64,
}

impl Cutter {
    fn new(format: &Format, text: bool, size: u64) -> Self {
        let configured = ((102_400.0 * (format.custom_chunk_size + 1.0)) as usize).max(30_720);
        let floor = usize::try_from(format.minimum_chunk_size).unwrap_or(usize::MAX);
        let (min, average, max) = if text && size < LARGE as u64 {
            let unit = (size as usize).div_ceil(2000).next_multiple_of(32).max(64);
            let max = configured.min(16 * unit);
            let min = floor.max(2 * unit).min(max);
            (min, (4 * unit).clamp(min, max), max)
        } else {
            let max = configured.min(LARGE);
            (floor.clamp(max / 4, max), max / 4, max)
        };
        Self { text, min, max, reciprocal: u64::MAX / average as u64 + 1 }
    }

    /// The length of the first piece of `data`, which reaches `OVERRUN` past the maximum unless the file ends.
    fn cut(&self, data: &[u8]) -> usize {
        const OUTGOING: u32 = BASE.wrapping_pow(WINDOW as u32);

        if data.len() <= self.min {
            return data.len();
        }
        let may_start_piece = |byte: u8| !self.text || byte & 0xC0 != 0x80;
        let end = data.len().min(self.max);
        let window = &data[self.min - WINDOW..];
        let mut hash = window[..WINDOW]
            .iter()
            .fold(0_u32, |hash, &byte| hash.wrapping_mul(BASE).wrapping_add(byte.into()));
        for (offset, (&next, &oldest)) in data[self.min..end].iter().zip(window).enumerate() {
            if self.leaves_one(hash) && may_start_piece(next) {
                return self.min + offset;
            }
            let change = u32::from(next).wrapping_sub(OUTGOING.wrapping_mul(oldest.into()));
            hash = hash.wrapping_mul(BASE).wrapping_add(change);
        }
        end + data[end..].iter().take(OVERRUN).take_while(|&&byte| !may_start_piece(byte)).count()
    }

    /// Whether `hash % average == 1`, by Lemire's test for divisibility.
    fn leaves_one(&self, hash: u32) -> bool {
        u64::from(hash).wrapping_mul(self.reciprocal).wrapping_sub(self.reciprocal) < self.reciprocal
    }
}
