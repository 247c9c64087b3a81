//! Reading a whole database as the server holds it, with the `_local` documents that CouchDB's replication leaves out.

use datastructure::{DocId, Family, Seq};
use futures_util::TryStreamExt;
use tokio::sync::mpsc::Sender;

use super::bulk::{Bulk, leaves};
use super::pull::PAGE_ROWS;
use crate::ports::Wanted;
use crate::{Exported, RemoteError};

/// Each of them may list a thousand ancestors.
const DOCUMENTS_AT_ONCE: usize = 500;
const ANCESTORS_AT_ONCE: usize = 1_000;
/// Eight groups suit CouchDB's default numbers of shards, which have been eight and two.
const GROUP_BITS: u32 = 3;

/// A send fails only if the receiver has failed, and the receiver reports that.
pub(super) async fn all(
    bulk: &Bulk,
    out: &Sender<Vec<Exported>>,
    progress: &(dyn Fn(u64) + Sync),
) -> Result<(), RemoteError> {
    for id in [DocId::SYNC_PARAMETERS, DocId::MILESTONE] {
        if let Some(mut doc) = bulk.database.get(id).await? {
            doc.remove("_rev");
            let _ = out.send(vec![Exported::Local(doc)]).await;
        }
    }
    let (mut since, mut done) = (Seq::start(), 0);
    // The second pass takes what changed during the first, such as the new name of a file that was moved. Metadata
    // that it reads may name chunks that are later still, so a third takes only chunks.
    for takes_metadata in [true, true, false] {
        let (chunks, others) = list(bulk, &mut since).await?;
        let others = others.chunks(DOCUMENTS_AT_ONCE).filter(|_| takes_metadata);
        for batch in interleaved(chunks).chain(others.map(<[_]>::to_vec)).take_while(|_| !out.is_closed()) {
            done += batch.len() as u64;
            export(bulk, batch, out).await?;
            progress(done);
        }
    }
    Ok(())
}

/// The chunks in groups, and the other documents, that have changed, in an order that the next backup repeats. New chunks come
/// last, so that a program such as restic finds most of that backup unchanged.
async fn list(bulk: &Bulk, since: &mut Seq) -> Result<(Vec<Vec<DocId>>, Vec<DocId>), RemoteError> {
    let (mut groups, mut others) = (vec![Vec::new(); 1 << GROUP_BITS], Vec::new());
    loop {
        let page = bulk.database.changes(since, PAGE_ROWS, None).await?;
        let is_last = !page.has_more || page.rows.is_empty();
        *since = page.last_seq;
        for id in page.rows.into_iter().map(|row| row.id) {
            match id.family() {
                // The feed keeps the order of each shard, and mixes the shards by chance. CouchDB gives each shard a
                // range of the ids' CRC-32, so a group lies within one shard.
                Family::Chunk => {
                    groups[(crc32fast::hash(id.as_str().as_bytes()) >> (32 - GROUP_BITS)) as usize].push(id)
                }
                Family::Design => {}
                _ => others.push(id),
            }
        }
        if is_last {
            others.sort_unstable();
            others.dedup();
            groups.iter_mut().for_each(Vec::shrink_to_fit);
            return Ok((groups, others));
        }
    }
}

/// Batches that take from each group in turn, which keeps every shard busy, and the newest chunks at the end.
fn interleaved(groups: Vec<Vec<DocId>>) -> impl Iterator<Item = Vec<DocId>> {
    let mut groups: Vec<_> = groups.into_iter().map(Vec::into_iter).collect();
    std::iter::from_fn(move || {
        let mut batch = Vec::new();
        (0..PAGE_ROWS >> GROUP_BITS).for_each(|_| batch.extend(groups.iter_mut().filter_map(Iterator::next)));
        (!batch.is_empty()).then_some(batch)
    })
}

/// CouchDB keeps an ancestor's body only if it arrives before its child, so ancestors are exported oldest first.
async fn export(bulk: &Bulk, ids: Vec<DocId>, out: &Sender<Vec<Exported>>) -> Result<(), RemoteError> {
    let (mut batches, mut ancestors) = (bulk.fetch(leaves(ids)), Vec::new());
    while let Some(leaves) = batches.try_next().await? {
        for leaf in leaves.iter().filter(|leaf| leaf.id.family() != Family::Chunk) {
            ancestors.extend(leaf.history.revs().skip(1).map(|rev| (rev, leaf.id.clone())));
        }
        let _ = out.send(leaves.into_iter().map(Exported::Leaf).collect()).await;
    }
    ancestors.sort();
    ancestors.dedup();
    for batch in ancestors.chunks(ANCESTORS_AT_ONCE) {
        let wanted = batch.iter().map(|(rev, id)| (id.clone(), Wanted::Revision(rev.clone()))).collect();
        let mut docs = bulk.fetch(wanted).try_concat().await?;
        docs.sort_by_key(|doc| doc.rev().generation());
        let _ = out.send(docs.into_iter().map(Exported::Ancestor).collect()).await;
    }
    Ok(())
}
