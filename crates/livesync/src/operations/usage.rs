//! Why the database is as large as it is. Only a sample of the chunks is read.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use datastructure::{ChunkId, ContentKind, DocId, Entry, Metadata, Node, RevTree, Seq};
use futures_util::TryStreamExt;
use gc::{Retention, reachability};
use reconciler::RoundOptions;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::files::Listed;
use super::gc::inventory::Collection;
use crate::catalog::current;
use crate::rounds::Rounds;
use crate::{Error, Observer, State};

const LARGEST: usize = 10;
/// Unused chunks are named by nothing that knows their size, so this many are read.
const SAMPLE: usize = 400;
/// About what the server spends on a chunk beside its data.
const CHUNK_OVERHEAD: u64 = 250;

/// What the database's space goes to.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct UsageRequest;

/// The answer to a [`UsageRequest`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Usage {
    /// The size of the server's files.
    pub total_bytes: u64,
    /// Current files, and what their open conflicts need.
    pub live: Share,
    /// Older revisions.
    pub history: Share,
    /// Deleted files, which can still be restored.
    pub deleted: Share,
    /// Chunks that no known revision names.
    pub unused: Share,
    /// What a compaction would free as it is.
    pub uncompacted_bytes: u64,
    /// About what a garbage collection would free.
    pub collectable_bytes: u64,
    /// Whether the remote is Object Storage, which has no garbage collection. Only a rebuild frees it.
    #[serde(default)]
    pub is_bucket: bool,
    /// Current files in every namespace.
    pub files: u64,
    /// The largest of them.
    pub largest: Vec<Listed>,
    /// The files whose older revisions take the most.
    pub largest_history: Vec<FileShare>,
    /// The deleted files that take the most.
    pub largest_deleted: Vec<FileShare>,
}

/// One file's part of a [`Share`]. A chunk that several files name counts for one of them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileShare {
    /// The file.
    pub path: String,
    /// Its estimated part of the server's files.
    pub bytes: u64,
}

/// One use of the space.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Share {
    /// Chunks.
    pub chunks: u64,
    /// Their estimated part of the server's files.
    pub bytes: u64,
}

/// In order of precedence, since a chunk can have several uses.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Use {
    Live,
    Deleted,
    History,
}

/// A chunk's use, its estimated size, and the number of the file that it counts for.
type Uses = HashMap<u64, (Use, u64, usize)>;

pub(crate) struct Meter<'a> {
    pub peer: &'a replicator::Peer,
    pub rounds: &'a Rounds,
    pub state: &'a Arc<State>,
    pub observer: &'a Observer,
}

impl Meter<'_> {
    pub async fn usage(&self, _: UsageRequest) -> Result<Usage, Error> {
        self.peer.remote().server()?;
        let _lock = self.rounds.lock().await;
        let collection = Collection::begin(
            self.rounds,
            self.state,
            RoundOptions { dry_run: true, ..self.rounds.options(self.observer)? },
            true,
        )
        .await?;
        collection.round.pull().await?;
        let (mut usage, mut uses) = (Usage::default(), Uses::new());
        let mut paths = Vec::new();
        let encrypted = collection.round.session().codec.format().encrypt;

        let mut since = Some(Seq::start());
        while let Some(from) = since {
            let page = collection.document_page(&from).await?;
            since = (!page.last).then_some(page.next);
            for (_, tree) in &page.documents {
                note_uses(tree, encrypted, paths.len(), &mut uses);
                paths.push(tree.nodes().iter().rev().find_map(Node::file).map(|file| file.path.clone()));
                usage.files += u64::from(current(tree).is_some());
                usage
                    .largest
                    .extend(current(tree).map(|version| Listed::new(&version, tree.is_conflicted())));
            }
            usage.largest.sort_by_key(|file| Reverse(file.size));
            usage.largest.truncate(LARGEST);
        }

        let (mut after, mut sample) = (None, Vec::new());
        let mut by_file: BTreeMap<_, u64> = BTreeMap::new();
        loop {
            let page = collection.chunk_page(after).await?;
            let Some(last) = page.last() else { break };
            after = Some(last.id.clone());
            for chunk in page {
                let found = uses.get(&key(chunk.id.as_str()));
                if let Some(&(kind @ (Use::Deleted | Use::History), bytes, file)) = found {
                    *by_file.entry((kind, file)).or_default() += bytes + CHUNK_OVERHEAD;
                }
                let (share, bytes) = match found {
                    Some((Use::Live, bytes, _)) => (&mut usage.live, *bytes),
                    Some((Use::Deleted, bytes, _)) => (&mut usage.deleted, *bytes),
                    Some((Use::History, bytes, _)) => (&mut usage.history, *bytes),
                    None => {
                        // Ids are hashes, so the first are as good a sample as any.
                        sample.extend((sample.len() < SAMPLE).then_some(chunk.id));
                        (&mut usage.unused, 0)
                    }
                };
                *share = Share {
                    chunks: share.chunks + 1,
                    bytes: share.bytes.saturating_add(bytes + CHUNK_OVERHEAD),
                };
            }
        }
        usage.unused.bytes += usage.unused.chunks * mean_size(&collection, sample).await?;

        // The estimates only divide up what the server reports.
        let info = &collection.round.session().control.info;
        let shares = [&mut usage.live, &mut usage.history, &mut usage.deleted, &mut usage.unused];
        let estimated: f64 = shares.iter().map(|share| share.bytes as f64).sum();
        let scaled = |bytes: u64| (bytes as f64 / estimated * info.active_bytes as f64) as u64;
        shares.into_iter().for_each(|share| share.bytes = scaled(share.bytes));
        [usage.largest_history, usage.largest_deleted] = [Use::History, Use::Deleted].map(|kind| {
            let mut files: Vec<_> = by_file.iter().filter(|((found, _), _)| *found == kind).collect();
            files.sort_by_key(|(_, bytes)| Reverse(**bytes));
            let named =
                files.into_iter().filter_map(|((_, file), bytes)| Some((paths[*file].clone()?, *bytes)));
            named.take(LARGEST).map(|(path, bytes)| FileShare { path, bytes: scaled(bytes) }).collect()
        });
        (usage.total_bytes, usage.uncompacted_bytes) =
            (info.file_bytes, info.file_bytes.saturating_sub(info.active_bytes));
        // Each collected chunk leaves a tombstone.
        let tombstones = (usage.history.chunks + usage.unused.chunks) * CHUNK_OVERHEAD;
        usage.collectable_bytes =
            (usage.history.bytes + usage.unused.bytes).saturating_sub(tombstones) + usage.uncompacted_bytes;
        if info.is_bucket {
            (usage.is_bucket, usage.collectable_bytes) = (true, 0);
        }
        Ok(usage)
    }
}

fn note_uses(tree: &RevTree<Entry>, encrypted: bool, number: usize, uses: &mut Uses) {
    let protected =
        reachability(tree, Retention::default()).map(|reachable| reachable.chunks).unwrap_or_default();
    let present = if current(tree).is_some() { Use::Live } else { Use::Deleted };
    for file in tree.nodes().iter().filter_map(Node::file) {
        for chunk in &file.children {
            let found = if protected.contains(chunk.as_str()) { present } else { Use::History };
            let known =
                uses.entry(key(chunk.as_str())).or_insert((found, stored_size(file, encrypted), number));
            if found < known.0 {
                (known.0, known.2) = (found, number);
            }
        }
    }
}

/// Base64 adds a third, once for a binary file and once more for encryption.
fn stored_size(file: &Metadata, encrypted: bool) -> u64 {
    let content =
        (file.size / file.children.len().max(1) as u64).min(datastructure::limits::PIECE_BYTES as u64);
    let piece = if file.kind == ContentKind::Text { content } else { content * 4 / 3 };
    if encrypted { piece * 4 / 3 } else { piece }
}

fn key(id: &str) -> u64 {
    xxh3_64(id.as_bytes())
}

async fn mean_size(collection: &Collection, sample: Vec<ChunkId>) -> Result<u64, Error> {
    let (session, count, mut total) = (collection.round.session(), sample.len().max(1), 0);
    let mut batches = session.leaves(sample.into_iter().map(DocId::from).collect())?;
    while let Some(docs) = batches.try_next().await? {
        total += docs
            .iter()
            .map(|doc| if let Entry::Chunk(chunk) = &doc.body { chunk.data.len() } else { 0 })
            .sum::<usize>();
    }
    Ok((if session.codec.format().encrypt { total * 4 / 3 } else { total } / count) as u64)
}
