//! How much content travels in one request.

use std::ops::Range;
use std::sync::Arc;

use datastructure::{ChunkId, Metadata};

pub(crate) const REQUEST_CHUNKS: usize = 1_000;
pub(crate) const REQUEST_BYTES: u64 = 1 << 20;
/// Merge bases are saved in batches of this size, since each batch costs an `fsync`.
pub(crate) const BASE_BATCH_BYTES: usize = 2 << 20;
/// Up to this size, the server spends more on finding a chunk than on its bytes.
pub(crate) const SMALL_BYTES: u64 = 2_048;
/// The default size of a binary chunk, for metadata that records no size.
const ASSUMED_CHUNK_BYTES: u64 = 100 << 10;

/// What is downloaded and assembled together.
pub(crate) type Batch = Vec<Part>;

/// How much of a request's [`REQUEST_BYTES`] an item takes. Its minimum limits a request to [`REQUEST_CHUNKS`].
pub(crate) fn weight(bytes: u64) -> u64 {
    bytes.max(REQUEST_BYTES.div_ceil(REQUEST_CHUNKS as u64))
}

/// Consecutive chunks of one file.
pub(crate) struct Part {
    /// The file's index in the list that is being read.
    pub index: usize,
    pub file: Arc<Metadata>,
    pub children: Range<usize>,
    /// Whether the whole content is saved as a merge base, so that nothing is downloaded.
    pub is_local: bool,
}

impl Part {
    /// The children that must be downloaded.
    pub fn chunks(&self) -> impl Iterator<Item = &ChunkId> {
        self.file.children[self.children.clone()]
            .iter()
            .filter(|id| !self.is_local && !self.file.eden.contains_key(*id))
    }

    pub fn has_small_chunks(&self) -> bool {
        chunk_bytes(&self.file) <= SMALL_BYTES
    }

    /// An estimate of its size.
    pub fn bytes(&self) -> u64 {
        chunk_bytes(&self.file).saturating_mul(self.children.len() as u64)
    }
}

fn chunk_bytes(file: &Metadata) -> u64 {
    if file.size == 0 && !file.children.is_empty() {
        ASSUMED_CHUNK_BYTES
    } else {
        file.size.div_ceil(file.children.len().max(1) as u64)
    }
}

/// Cuts whole files into batches of parts, those with small chunks first.
pub(crate) fn batches(mut files: Vec<Part>) -> Vec<Batch> {
    files.sort_by_key(|whole| !whole.has_small_chunks());
    let (mut batches, mut batch, mut filled) = (Vec::new(), Vec::new(), 0);
    for Part { index, file, mut children, is_local } in files {
        let each = weight(chunk_bytes(&file));
        loop {
            let room = if is_local { usize::MAX } else { (REQUEST_BYTES - filled).div_ceil(each) as usize };
            let taken = children.start..children.start + children.len().min(room);
            filled = filled.saturating_add(each.saturating_mul(taken.len() as u64).max(weight(0)));
            children.start = taken.end;
            batch.push(Part { index, file: file.clone(), children: taken, is_local });
            if filled >= REQUEST_BYTES {
                batches.push(std::mem::take(&mut batch));
                filled = 0;
            }
            if children.is_empty() {
                break;
            }
        }
    }
    batches.extend((!batch.is_empty()).then_some(batch));
    batches
}
