//! The replica as one feed: chunks first, and a file only once its chunks are held.

use datastructure::{ContentKind, DocId, Entry, Rev};

use super::Home;
use super::ports::{Part, Row};
use super::wire::{Change, Leaf, Page};
use crate::StorageError;

/// Peers want one number that JavaScript holds exactly, so the two counts share its 53 bits.
const CHUNK_BITS: u32 = 27;
const METADATA_BITS: u32 = 26;
/// An official peer asks for all of a page in one request.
const PAGE_BYTES: u64 = 8 << 20;
/// Begins the note on a revision that was left out of the feed for want of a chunk.
const WITHHELD: &str = "withheld/";

/// A place in the feed.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Position {
    chunks: u64,
    pub metadata: u64,
}

impl Position {
    pub fn number(self) -> u64 {
        self.metadata << CHUNK_BITS | self.chunks
    }

    pub fn from_number(number: u64) -> Self {
        Self { chunks: number & ((1 << CHUNK_BITS) - 1), metadata: number >> CHUNK_BITS }
    }

    /// The first place that neither is beyond.
    pub fn join(self, other: Self) -> Self {
        Self { chunks: self.chunks.max(other.chunks), metadata: self.metadata.max(other.metadata) }
    }

    pub fn changes(self) -> u64 {
        self.chunks + self.metadata
    }

    fn of(&mut self, part: Part) -> &mut u64 {
        match part {
            Part::Chunks => &mut self.chunks,
            Part::Metadata => &mut self.metadata,
        }
    }
}

impl Home {
    /// The metadata is counted first, so that the chunks of every file before this place are before it too.
    pub(super) fn end(&self) -> Position {
        let metadata = self.feed.end(Part::Metadata);
        Position { metadata, chunks: self.feed.end(Part::Chunks) }
    }

    /// Up to `limit` rows. It is empty only at the end of the feed. It blocks.
    pub(super) fn page(&self, since: Position, limit: usize) -> Result<Page, StorageError> {
        let page = self.list(since, limit)?;
        let is_stale = (page.is_last || page.results.is_empty()) && self.release()?;
        if is_stale { self.list(since, limit) } else { Ok(page) }
    }

    fn list(&self, mut at: Position, limit: usize) -> Result<Page, StorageError> {
        let (mut end, mut results, mut bytes) = (self.end(), Vec::new(), 0);
        if end.chunks >> CHUNK_BITS > 0 || end.metadata >> METADATA_BITS > 0 {
            return Err("the store has more changes than peers can count; clone the vault anew".into());
        }
        for part in [Part::Chunks, Part::Metadata] {
            while *at.of(part) < *end.of(part) {
                let rows = self.feed.rows(part, *at.of(part), *end.of(part), limit)?;
                let is_exhausted = rows.len() < limit;
                for mut row in rows {
                    if results.len() == limit || (bytes > 0 && bytes + row.bytes > PAGE_BYTES) {
                        return Ok(Page { results, last_seq: at.number(), is_last: false });
                    }
                    *at.of(part) = row.seq;
                    if part == Part::Metadata {
                        self.withhold(&mut row)?;
                    }
                    if !row.leaves.is_empty() {
                        bytes += row.bytes;
                        let changes = row.leaves.into_iter().map(|rev| Leaf { rev }).collect();
                        let Row { id, deleted, bytes, .. } = row;
                        results.push(Change { id, changes, seq: at.number(), deleted, bytes: Some(bytes) });
                    }
                }
                if is_exhausted {
                    *at.of(part) = *end.of(part);
                }
            }
        }
        Ok(Page { results, last_seq: at.number(), is_last: self.end() == end })
    }

    /// Takes out the leaves that have no wire form or lack a chunk. The tombstones wait with the latter, since they may
    /// end what such a leaf replaces.
    fn withhold(&self, row: &mut Row) -> Result<(), StorageError> {
        let (mut ready, mut is_waiting) = (Vec::new(), false);
        for rev in std::mem::take(&mut row.leaves) {
            match self.readiness(&row.id, &rev)? {
                Readiness::Ready { is_tombstone } => ready.push((rev, is_tombstone)),
                Readiness::LacksChunks => {
                    self.feed.set_note(&format!("{WITHHELD}{rev} {}", row.id), Some(&[]))?;
                    is_waiting = true;
                }
                Readiness::Never => {}
            }
        }
        ready.retain(|(_, is_tombstone)| !(is_waiting && *is_tombstone));
        row.leaves = ready.into_iter().map(|(rev, _)| rev).collect();
        Ok(())
    }

    /// Lists each withheld revision again whose chunks have come, and tells whether there was one.
    fn release(&self) -> Result<bool, StorageError> {
        let mut has_released = false;
        for name in self.feed.notes(WITHHELD)? {
            let Some((rev, id)) = name.split_once(' ') else { continue };
            let id = DocId::new(id);
            if self.readiness(&id, &rev.parse()?)? != Readiness::LacksChunks {
                self.feed.list_again(&id)?;
                self.feed.set_note(&format!("{WITHHELD}{name}"), None)?;
                has_released = true;
            }
        }
        Ok(has_released)
    }

    fn readiness(&self, id: &DocId, rev: &Rev) -> Result<Readiness, StorageError> {
        let Some(doc) = self.feed.revision(id, rev)? else { return Ok(Readiness::Never) };
        match &doc.body {
            Entry::Unreadable(_) => return Ok(Readiness::Never),
            Entry::File(file) if !file.deleted && !doc.tombstone => {
                if file.kind == ContentKind::Legacy {
                    return Ok(Readiness::Never);
                }
                for chunk in file.chunks() {
                    if self.member.replica.winner(&chunk.clone().into())?.is_none() {
                        return Ok(Readiness::LacksChunks);
                    }
                }
            }
            _ => {}
        }
        Ok(Readiness::Ready { is_tombstone: doc.tombstone })
    }
}

#[derive(PartialEq)]
enum Readiness {
    Ready { is_tombstone: bool },
    LacksChunks,
    Never,
}
