//! The replica in the form that CouchDB holds, which is that of a backup.

use std::sync::Arc;

use codec::{Codec, Format};
use datastructure::{
    DocId, Document, Entry, Family, History, LocalDoc, RemoteBody, RemoteDoc, SyncParameters,
};
use tokio::sync::mpsc::Sender;

use super::ports::{Part, Row};
use super::{Home, Shared, control_docs};
use crate::admission::version_info;
use crate::control::{PROTOCOL_VERSION, fields, of_type};
use crate::task::blocking;
use crate::{Error, Exported, Refusal, StorageError, new_salt};

const PAGE_ROWS: usize = 100;

/// A send fails only if the receiver has failed, and the receiver reports that.
pub(super) async fn all(
    shared: &Arc<Shared>,
    out: &Sender<Vec<Exported>>,
    progress: &(dyn Fn(u64) + Sync),
) -> Result<(), Error> {
    let (format, secrets) = shared.home()?.keys()?;
    // Peers have no salt, so the backup gets its own. No server has seen the names of hidden files, and none shall.
    let (format, salt) = (Format { encrypt_internal_metadata: true, ..format }, new_salt()?);
    let codec = Arc::new(Codec::new(format.clone(), secrets, Some(&salt)).map_err(Refusal::from)?);
    let parameters =
        SyncParameters { protocol_version: PROTOCOL_VERSION, salt, unknown: of_type("sync-parameters") };
    let locals = [
        (DocId::SYNC_PARAMETERS, fields(&parameters)),
        (DocId::MILESTONE, fields(&control_docs(&format, 0).milestone)),
    ];
    let local = |(id, mut doc): (&str, datastructure::Fields)| {
        doc.insert("_id".to_owned(), id.into());
        Exported::Local(doc)
    };
    let _ = out.send(locals.into_iter().map(local).collect()).await;

    // The chunks go last, so that they include those of files that arrive meanwhile.
    let mut done = 0;
    for part in [Part::Metadata, Part::Chunks] {
        let mut since = 0;
        while !out.is_closed() {
            let (shared, codec) = (shared.clone(), codec.clone());
            let (items, last) = blocking(move || {
                let (home, mut items) = (shared.home()?, Vec::new());
                let rows = home.feed.rows(part, since, home.feed.end(part), PAGE_ROWS)?;
                rows.iter().try_for_each(|row| home.export(row, &codec, &mut items))?;
                Ok::<_, Error>((items, rows.last().map(|row| row.seq)))
            })
            .await?;
            let Some(last) = last else { break };
            (since, done) = (last, done + items.len() as u64);
            let _ = out.send(items).await;
            progress(done);
        }
    }
    let (id, body) = (DocId::new(DocId::VERSION), RemoteBody(fields(&version_info(&format))));
    let version = Document { id, history: History::root([1; 16]), tombstone: false, body };
    let _ = out.send(vec![Exported::Leaf(version)]).await;
    Ok(())
}

impl Home {
    fn export(&self, row: &Row, codec: &Codec, items: &mut Vec<Exported>) -> Result<(), StorageError> {
        let id = &row.id;
        match id.family() {
            Family::Chunk => {
                if let Some(chunk) = self.member.replica.chunk(&id.clone().into())? {
                    // An official peer's revision would let the backup's holder confirm a guessed text.
                    let (history, body) =
                        (codec.chunk_history(&id.clone().into(), &chunk), Entry::Chunk(chunk));
                    items.push(Exported::Leaf(encode(
                        codec,
                        Document { id: id.clone(), history, tombstone: false, body },
                    )));
                }
            }
            Family::Metadata(_) => {
                let tree = self.member.replica.tree(id)?;
                let leaves = tree.leaves();
                for node in tree.nodes() {
                    let Some(doc) = self.feed.revision(id, &node.rev)? else { continue };
                    let is_leaf = leaves.iter().any(|leaf| leaf.rev == node.rev);
                    items.push(if is_leaf { Exported::Leaf } else { Exported::Ancestor }(encode(codec, doc)));
                }
            }
            Family::Control | Family::Design | Family::Local => {}
        }
        Ok(())
    }
}

fn encode(codec: &Codec, doc: LocalDoc) -> RemoteDoc {
    let (id, history) = (doc.id.clone(), doc.history.clone());
    codec.encode(doc).unwrap_or_else(|_| Document {
        id,
        history,
        tombstone: false,
        body: RemoteBody::damaged(),
    })
}
