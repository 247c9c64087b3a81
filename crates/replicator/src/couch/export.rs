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
    // Metadata that was read late may name chunks that are later still, so a second pass takes only chunks.
    for takes_metadata in [true, false] {
        loop {
            let page = bulk.database.changes(&since, PAGE_ROWS, None).await?;
            let is_last = !page.has_more || page.rows.is_empty() || out.is_closed();
            (since, done) = (page.last_seq, done + page.rows.len() as u64);
            let ids = page.rows.into_iter().map(|row| row.id).filter(|id| id.family() != Family::Design);
            let (chunks, others): (Vec<_>, Vec<_>) = ids.partition(|id| id.family() == Family::Chunk);
            let others = async {
                for batch in others.chunks(DOCUMENTS_AT_ONCE).filter(|_| takes_metadata) {
                    export(bulk, batch.to_vec(), out).await?;
                }
                Ok(())
            };
            tokio::try_join!(export(bulk, chunks, out), others)?;
            progress(done);
            if is_last {
                break;
            }
        }
    }
    Ok(())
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
