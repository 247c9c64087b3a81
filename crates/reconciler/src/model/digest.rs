use std::fmt;
use std::io::{self, Read};
use std::num::{NonZeroU128, ParseIntError};
use std::str::FromStr;

use datastructure::Metadata;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

/// Identifies a file's bytes, however they were split. It never leaves this device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "u128", into = "u128")]
pub enum Digest {
    /// The hash of the bytes.
    Known(NonZeroU128),
    /// Bytes that this device has never had, so it equals the digest of no file. It is stored as 0.
    Unknown,
}

impl Digest {
    /// The digest of everything that `reader` gives.
    pub fn of(reader: impl Read) -> io::Result<Self> {
        let mut reader = Digesting::new(reader);
        io::copy(&mut reader, &mut io::sink())?;
        Ok(reader.digest())
    }
}

impl From<u128> for Digest {
    fn from(hash: u128) -> Self {
        NonZeroU128::new(hash).map_or(Self::Unknown, Self::Known)
    }
}

impl From<Digest> for u128 {
    fn from(digest: Digest) -> Self {
        if let Digest::Known(hash) = digest { hash.get() } else { 0 }
    }
}

/// Identifies a revision's content without reading it. Equal keys mean equal bytes, but not the reverse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ContentKey(u128);

impl ContentKey {
    /// The key of the content that this metadata lists.
    pub fn of(file: &Metadata) -> Self {
        let shape = format!("{:?} {}", file.kind, file.size);
        let pieces = file.children.iter().map(|id| id.as_str()).chain(codec::inline_pieces(file));
        Self(u128::from_be_bytes(hash_of([shape.as_str()].into_iter().chain(pieces))))
    }
}

impl fmt::Display for ContentKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

impl FromStr for ContentKey {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, ParseIntError> {
        u128::from_str_radix(text, 16).map(Self)
    }
}

/// Hashes a list of texts, for revision ids and content keys.
pub(crate) fn hash_of<'a>(parts: impl IntoIterator<Item = &'a str>) -> [u8; 16] {
    let mut hasher = Xxh3::new();
    for part in parts {
        hasher.update(&(part.len() as u64).to_le_bytes());
        hasher.update(part.as_bytes());
    }
    hasher.digest128().to_be_bytes()
}

/// Digests what is read through it.
pub(crate) struct Digesting<R> {
    reader: R,
    hasher: Xxh3,
}

impl<R> Digesting<R> {
    pub fn new(reader: R) -> Self {
        Self { reader, hasher: Xxh3::new() }
    }

    pub fn digest(&self) -> Digest {
        self.hasher.digest128().into()
    }
}

impl<R: Read> Read for Digesting<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.reader.read(buffer)?;
        self.hasher.update(&buffer[..count]);
        Ok(count)
    }
}
