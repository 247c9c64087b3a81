//! Chunks set aside for a while, so that they can travel in another order than their files'.
//!
//! CouchDB keeps ids in a B-tree. In random order it spends twice the CPU on writing small chunks, and half as much
//! again on reading them. Ids are hashes, so a useful order takes a large share of the vault at once.

use std::io::{self, BufWriter, SeekFrom, Write};

use datastructure::{Chunk, ChunkId};

use crate::batching::REQUEST_CHUNKS;
use crate::ports::{Scratch, Vault};

/// Fewer chunks than this gain nothing from their order.
pub(crate) const WORTH_SORTING: usize = 3 * REQUEST_CHUNKS;
const BUFFER_BYTES: usize = 64 << 10;
/// A spool goes to the disk only beyond this size, which saves two system calls a chunk.
const MEMORY_BYTES: usize = 16 << 20;
/// The plan for more files than this needs that memory itself.
const MANY_FILES: usize = 10_000;

/// Every [`Self::push`] comes before the first [`Self::read`].
pub(crate) struct Spool {
    file: BufWriter<Box<dyn Scratch>>,
    bytes: u64,
}

/// Where a chunk lies in its spool.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    offset: u64,
    length: usize,
}

impl Spool {
    /// For part of a job that moves so many `files`.
    pub fn new(vault: &dyn Vault, files: usize) -> io::Result<Self> {
        let scratch = vault.scratch(if files > MANY_FILES { 0 } else { MEMORY_BYTES })?;
        Ok(Self { file: BufWriter::with_capacity(BUFFER_BYTES, scratch), bytes: 0 })
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn push(&mut self, chunk: &Chunk) -> io::Result<Place> {
        let place = Place { offset: self.bytes, length: chunk.data.len() };
        self.file.write_all(chunk.data.as_bytes())?;
        self.bytes += place.length as u64;
        Ok(place)
    }

    pub fn read(&mut self, Place { offset, length }: Place) -> io::Result<Chunk> {
        self.file.flush()?;
        let (file, mut bytes) = (self.file.get_mut(), vec![0; length]);
        file.seek(SeekFrom::Start(offset))?;
        file.read_exact(&mut bytes)?;
        Ok(Chunk { data: String::from_utf8(bytes).map_err(|_| io::ErrorKind::InvalidData)? })
    }
}

/// Orders ids as the server does, as far as the eight bytes after `h:` tell.
pub(crate) fn sort_key(id: &ChunkId) -> u64 {
    id.as_str().bytes().skip(2).chain([0; 8]).take(8).fold(0, |key, byte| key << 8 | u64::from(byte))
}
