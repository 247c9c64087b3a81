//! Temporary storage for chunks, so that they can travel in order of id instead of file by file.
//!
//! CouchDB keeps ids in a B-tree. In random order it spends twice the CPU on writing small chunks, and half as much
//! again on reading them. Ids are hashes, so sorting helps only if it covers a large share of the vault.

use std::io::{self, BufWriter, SeekFrom, Write};

use datastructure::{Chunk, ChunkId};

use super::batching::REQUEST_CHUNKS;
use crate::ports::{Scratch, Vault};

/// Sorting fewer chunks than this gains nothing.
pub(crate) const WORTH_SORTING: usize = 3 * REQUEST_CHUNKS;
const BUFFER_BYTES: usize = 64 << 10;
/// A spool goes to the disk only beyond this size, which saves two system calls a chunk.
const MEMORY_BYTES: usize = 16 << 20;
/// With more files than this, the spool always goes to the disk, since the plan needs the memory.
const MANY_FILES: usize = 10_000;

/// All chunks must be appended before the first is read.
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
    /// `files` is the number of files in the whole upload or download.
    pub fn new(vault: &dyn Vault, files: usize) -> io::Result<Self> {
        let scratch = vault.scratch(if files > MANY_FILES { 0 } else { MEMORY_BYTES })?;
        Ok(Self { file: BufWriter::with_capacity(BUFFER_BYTES, scratch), bytes: 0 })
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn append(&mut self, chunk: &Chunk) -> io::Result<Place> {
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

/// Orders ids as the server does, judging by the eight bytes after `h:`.
pub(crate) fn sort_key(id: &ChunkId) -> u64 {
    id.as_str().bytes().skip(2).chain([0; 8]).take(8).fold(0, |key, byte| key << 8 | u64::from(byte))
}
