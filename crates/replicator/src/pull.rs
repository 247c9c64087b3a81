//! Ordinary replication from the remote: every leaf, with its ancestry.

use std::collections::HashSet;
use std::sync::atomic::Ordering;

use datastructure::{ChunkId, DocId, Document, Entry, Family, History, LocalDoc, RemoteDoc, Rev, Seq};
use xxhash_rust::xxh3::xxh3_64;

use crate::ports::{Change, Wanted};
use crate::push::successor;
use crate::retry::PAUSES;
use crate::{Error, RemoteError, Session};

pub(crate) const PAGE_ROWS: usize = 10_000;
/// The ids that are not chunks lie on either side of `h:`.
const METADATA_RANGES: [(&str, Option<&str>); 2] = [("", Some("h:")), ("h;", None)];

/// A pull whose checkpoint is still to be recorded, with [`Session::commit`].
#[must_use]
pub struct Pulled {
    checkpoint: Option<Seq>,
    /// Hashes, since a garbage collection can end half a million chunks.
    dead_chunks: HashSet<u64>,
}

impl Pulled {
    /// Whether any chunk was seen to die. If a file still needs one, revive it before committing.
    pub fn saw_dead_chunks(&self) -> bool {
        !self.dead_chunks.is_empty()
    }

    /// Whether this chunk was seen to die. It may have been revived since.
    pub fn saw_dead(&self, id: &ChunkId) -> bool {
        self.dead_chunks.contains(&xxh3_64(id.as_str().as_bytes()))
    }
}

impl Session {
    /// Catches up with the remote, as one finite replication. A revision that cannot be decoded is stored as
    /// [`Entry::Unreadable`].
    pub async fn pull(&self) -> Result<Pulled, Error> {
        let _finite = self.activity.finite_replication();
        let mut pulled = Pulled { checkpoint: None, dead_chunks: HashSet::new() };
        let mut since = self.replica.checkpoint()?;
        loop {
            let first_page = self.shared.first_page.lock().take();
            let page = match first_page {
                Some(page) => page,
                // Dropping chunk rows here costs the server a sixth of what a selector would.
                None => self.remote.changes(&since, PAGE_ROWS, None).await?,
            };
            if page.rows.is_empty() {
                return Ok(pulled);
            }
            self.shared.has_moved.store(true, Ordering::Relaxed);
            let (mut chunks, mut others, mut listed) = (Vec::new(), Vec::new(), Vec::new());
            for Change { id, leaves, deleted } in page.rows {
                let wanted = match id.family() {
                    Family::Design | Family::Local => continue,
                    Family::Chunk => {
                        pulled.dead_chunks.extend(deleted.then(|| xxh3_64(id.as_str().as_bytes())));
                        if !self.all_chunks {
                            continue;
                        }
                        &mut chunks
                    }
                    Family::Control | Family::Metadata(_) => &mut others,
                };
                let unknown = self.replica.unknown(&id, leaves)?;
                if !unknown.is_empty() {
                    wanted.push((id.clone(), Wanted::Leaves));
                    listed.push((id, unknown));
                }
            }
            self.copy(chunks, accept).await?;
            self.copy(others, accept).await?;
            let files = listed.iter().filter(|(id, _)| matches!(id.family(), Family::Metadata(_)));
            let latest = files.filter_map(|(id, revs)| Some((id.clone(), revs.first()?.clone()))).collect();
            self.await_arrival(listed).await?;
            self.add_witnesses(latest)?;

            since = page.last_seq;
            if pulled.saw_dead_chunks() {
                // Held back, so that a crash before the revival brings the tombstones round again.
                pulled.checkpoint = Some(since.clone());
            } else {
                self.replica.set_checkpoint(&since)?;
            }
            if !page.has_more {
                return Ok(pulled);
            }
        }
    }

    /// Records a pull's checkpoint.
    pub fn commit(&self, pulled: Pulled) -> Result<(), Error> {
        Ok(pulled.checkpoint.map_or(Ok(()), |seq| self.replica.set_checkpoint(&seq))?)
    }

    /// Copies every live document that is no chunk by listing ids, which skips any run of dead chunks, and returns
    /// the sequence from which the feed has the rest. It is sound only on a database with a single copy.
    ///
    /// The listing omits tombstoned documents, so name in `also` any that matter. `inspect` may refuse a revision.
    pub async fn pull_by_listing<E: From<Error> + Send + 'static>(
        &self,
        also: Vec<DocId>,
        inspect: fn(&DocId, &Entry) -> Result<(), E>,
    ) -> Result<Seq, E> {
        let _finite = self.activity.finite_replication();
        let before = self.remote.changes(&Seq::now(), 1, None).await.map_err(Error::from)?.last_seq;
        let [low, high] = METADATA_RANGES.map(|(start, end)| self.list_all(start, end));
        let (low, high) = tokio::try_join!(low, high).map_err(Error::from)?;
        let mut ids = [low, high, also].concat();
        ids.retain(|id| id.family() != Family::Design);
        ids.sort();
        ids.dedup();
        self.copy(ids.into_iter().map(|id| (id, Wanted::Leaves)).collect(), inspect).await?;
        Ok(before)
    }

    /// Copies the leaves of one document, ahead of the feed.
    pub async fn pull_document(&self, id: DocId) -> Result<(), Error> {
        self.copy(vec![(id, Wanted::Leaves)], accept).await
    }

    /// Whether the server has answered this session that its copy of a revision is damaged.
    pub fn is_damaged_on_server(&self, id: &DocId, rev: &Rev) -> bool {
        self.shared.damaged.lock().contains(&(id.clone(), rev.clone()))
    }

    /// Copies whichever of these older revisions the server still has.
    pub async fn pull_revisions(&self, revisions: Vec<(DocId, Rev)>) -> Result<(), Error> {
        let wanted = revisions.into_iter().map(|(id, rev)| (id, Wanted::Revision(rev))).collect();
        self.copy(wanted, accept).await
    }

    /// On a cluster the feed can list a revision that the copy which is then read does not have yet. The checkpoint
    /// must not pass it. A chunk can be asked for later, so only metadata counts.
    async fn await_arrival(&self, mut listed: Vec<(DocId, Vec<Rev>)>) -> Result<(), Error> {
        listed.retain(|(id, _)| !self.survey.info.is_single_copy && id.family() != Family::Chunk);
        let mut pauses = PAUSES.into_iter();
        loop {
            let mut late = Vec::new();
            for (id, revs) in listed {
                let tree = self.replica.tree(&id)?;
                late.extend(revs.iter().any(|rev| tree.get(rev).is_none()).then_some((id, revs)));
            }
            let Some((first, _)) = late.first() else { return Ok(()) };
            tokio::time::sleep(pauses.next().ok_or_else(|| RemoteError::Lagging(first.clone()))?).await;
            self.copy(late.iter().map(|(id, _)| (id.clone(), Wanted::Leaves)).collect(), accept).await?;
            listed = late;
        }
    }

    async fn list_all(&self, start: &str, end: Option<&str>) -> Result<Vec<DocId>, RemoteError> {
        let mut ids: Vec<DocId> = Vec::new();
        loop {
            let page = self.remote.list(ids.last().map_or(start, DocId::as_str), end, PAGE_ROWS).await?;
            let is_last = page.len() < PAGE_ROWS;
            ids.extend(page.into_iter().map(|(id, _)| id));
            if is_last {
                return Ok(ids);
            }
        }
    }

    async fn copy<E: From<Error> + Send + 'static>(
        &self,
        wanted: Vec<(DocId, Wanted)>,
        inspect: fn(&DocId, &Entry) -> Result<(), E>,
    ) -> Result<(), E> {
        let (session, has_all_leaves) =
            (self.clone(), wanted.iter().all(|(_, what)| *what == Wanted::Leaves));
        self.fetch_each(wanted, move |docs| {
            if has_all_leaves {
                session.end_forgotten_leaves(&docs)?;
            }
            session.store(docs, inspect)
        })
        .await
    }

    /// A revision carries only its latest ancestors. After a long absence they no longer reach back to the leaf that
    /// the replica has, which would then look like a conflict. It is none if the server does not have it as a leaf.
    fn end_forgotten_leaves(&self, leaves: &[RemoteDoc]) -> Result<(), Error> {
        for leaf in leaves.iter().filter(|leaf| leaf.id.family() != Family::Chunk) {
            let oldest = leaf.history.oldest_generation();
            if oldest == 1 {
                continue;
            }
            let tree = self.replica.tree(&leaf.id)?;
            let is_listed = |rev: &Rev| {
                leaves
                    .iter()
                    .any(|other| other.id == leaf.id && other.history.revs().any(|known| known == *rev))
            };
            let forgotten = tree
                .live_leaves()
                .into_iter()
                .filter(|own| own.rev.generation() < oldest && !is_listed(&own.rev));
            let tombstones = forgotten.filter_map(|own| {
                let history = forgotten_leaf_tombstone(&tree.history(&own.rev));
                Some(Document { id: leaf.id.clone(), history, tombstone: true, body: own.body.clone()? })
            });
            self.replica.put(&tombstones.collect::<Vec<_>>())?;
        }
        Ok(())
    }

    fn store<E: From<Error>>(
        &self,
        docs: Vec<RemoteDoc>,
        inspect: fn(&DocId, &Entry) -> Result<(), E>,
    ) -> Result<(), E> {
        let damaged = docs.iter().filter(|doc| doc.body.is_damaged());
        self.shared.damaged.lock().extend(damaged.map(|doc| (doc.id.clone(), doc.rev().clone())));
        let docs: Vec<_> = docs.into_iter().map(|doc| self.decode_or_set_aside(doc)).collect();
        docs.iter().try_for_each(|doc| inspect(&doc.id, &doc.body))?;
        self.replica.put(&docs).map_err(Error::from)?;
        self.chunks.announce(docs.iter().filter_map(|doc| match &doc.body {
            Entry::Chunk(chunk) if !doc.tombstone => Some((doc.id.clone().into(), chunk)),
            _ => None,
        }));
        Ok(())
    }

    /// A revision as the replica would hold it.
    pub fn decode_or_set_aside(&self, doc: RemoteDoc) -> LocalDoc {
        let (id, history, tombstone) = (doc.id.clone(), doc.history.clone(), doc.tombstone);
        let set_aside = |cause: codec::DecodeError| Document {
            id,
            history,
            tombstone,
            body: Entry::Unreadable(cause.to_string()),
        };
        self.codec.decode(doc).unwrap_or_else(set_aside)
    }
}

/// The tombstone that a replica gives its leaf when the server has gone on so far that no ancestry reaches back to it.
pub fn forgotten_leaf_tombstone(leaf: &History) -> History {
    successor(leaf, "forgotten")
}

fn accept(_: &DocId, _: &Entry) -> Result<(), Error> {
    Ok(())
}
