use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::{Medium, PackId, StoreError};

/// Where a revision's body lies. A pack is only bodies end to end; the index holds all the framing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Body {
    pub(crate) generation: u32,
    offset: u64,
    length: u32,
    checksum: u32,
}

impl Body {
    /// Its size in bytes.
    pub fn size(&self) -> u64 {
        self.length.into()
    }

    /// The bytes, or `None` if a compaction has moved them.
    pub(crate) fn read(&self, medium: &dyn Medium, database: u32) -> Result<Option<Vec<u8>>, StoreError> {
        let pack = PackId { database, generation: self.generation };
        match medium.read(pack, self.offset, self.length as usize)? {
            Some(bytes) if xxh3_64(&bytes) as u32 != self.checksum => {
                Err(StoreError::Damaged("a body fails its checksum"))
            }
            bytes => Ok(bytes),
        }
    }

    /// The place of a body from [`Appendix::push`], once the appendix was written at `offset`.
    pub(crate) fn at(self, offset: u64) -> Self {
        Self { offset: self.offset + offset, ..self }
    }
}

/// Bodies gathered for one append, so that they share one `fsync`.
pub(crate) struct Appendix {
    pack: PackId,
    bytes: Vec<u8>,
}

impl Appendix {
    pub fn new(pack: PackId, capacity: usize) -> Self {
        Self { pack, bytes: Vec::with_capacity(capacity) }
    }

    pub fn push(&mut self, body: &[u8]) -> Result<Body, StoreError> {
        let length =
            body.len().try_into().map_err(|_| std::io::Error::from(std::io::ErrorKind::FileTooLarge))?;
        let offset = self.bytes.len() as u64;
        self.bytes.extend_from_slice(body);
        Ok(Body { generation: self.pack.generation, offset, length, checksum: xxh3_64(body) as u32 })
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn write(self, medium: &dyn Medium) -> Result<u64, StoreError> {
        medium.append(self.pack, &self.bytes)
    }
}
