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
pub(crate) struct Appendix<B> {
    pack: PackId,
    bodies: Vec<B>,
    size: u64,
}

impl<B: AsRef<[u8]>> Appendix<B> {
    pub fn new(pack: PackId) -> Self {
        Self { pack, bodies: Vec::new(), size: 0 }
    }

    pub fn push(&mut self, body: B) -> Result<Body, StoreError> {
        let bytes = body.as_ref();
        let length =
            bytes.len().try_into().map_err(|_| std::io::Error::from(std::io::ErrorKind::FileTooLarge))?;
        let place = Body {
            generation: self.pack.generation,
            offset: self.size,
            length,
            checksum: xxh3_64(bytes) as u32,
        };
        self.size += place.size();
        self.bodies.push(body);
        Ok(place)
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    /// Returns the offset of the first body.
    pub fn write(self, medium: &dyn Medium) -> Result<u64, StoreError> {
        let bodies: Vec<_> = self.bodies.iter().map(B::as_ref).collect();
        if bodies.is_empty() { Ok(0) } else { medium.append(self.pack, &bodies) }
    }
}
