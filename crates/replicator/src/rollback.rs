//! How a device notices a server that was restored from an older copy.
//!
//! Such a server uses its sequence numbers again, so the feed would skip changes. A device that writes keeps a count
//! on the server, its marker, which would have gone back. One that only reads remembers the last revisions that it
//! saw, its witnesses, and checks that the server still knows them.

use datastructure::{DocId, RemoteDoc, Rev};
use serde::{Deserialize, Serialize};

use crate::control::get;
use crate::ports::Replica;
use crate::{Central, Device, Membership, RemoteError, StorageError};

const WITNESSES: usize = 4;

#[derive(Serialize, Deserialize)]
pub(crate) struct Marker {
    /// CouchDB stores the revision after this one. When the copies in a cluster differ, the highest revision wins, so
    /// it must rise with the count.
    #[serde(rename = "_rev", default)]
    pub rev: String,
    pub count: u64,
    /// Release 0.1.0 wrote none.
    pub token: Option<u32>,
}

impl Marker {
    /// Whether it has moved beyond anything that this device wrote.
    pub fn is_foreign_to(&self, known: &Membership) -> bool {
        match known.marker.map(|count| self.count.saturating_sub(count)) {
            None | Some(0) => false,
            Some(1) => self.token.is_some() && self.token != known.marker_token,
            Some(_) => true,
        }
    }
}

pub(crate) async fn marker(central: &dyn Central, device: &Device) -> Result<Option<Marker>, RemoteError> {
    get(central, &device.marker_id()).await
}

/// A fetch tells no order of changes, so the files with the latest times stand in for the last revisions.
pub(crate) fn choose_witnesses(replica: &dyn Replica) -> Result<(), StorageError> {
    let mut files = Vec::new();
    for id in replica.changed_since(0)?.0 {
        let tree = replica.tree(&id)?;
        files.extend(tree.winner().and_then(|winner| Some((winner.file()?.mtime, id, winner.rev.clone()))));
    }
    files.sort();
    add_witnesses(replica, files.into_iter().map(|(_, id, rev)| (id, rev)).collect())
}

/// Takes the last of `revisions` as witnesses.
pub(crate) fn add_witnesses(replica: &dyn Replica, revisions: Vec<(DocId, Rev)>) -> Result<(), StorageError> {
    let Some(mut membership) = replica.membership()?.filter(|_| !revisions.is_empty()) else { return Ok(()) };
    membership.witnesses.extend(revisions);
    membership.witnesses.drain(..membership.witnesses.len().saturating_sub(WITNESSES));
    replica.set_membership(&membership)
}

/// Whether the server's `leaves` lead back to a witness. One that is older than they remember counts as known.
pub(crate) fn is_known((id, rev): &(DocId, Rev), leaves: &[RemoteDoc]) -> bool {
    let mut histories = leaves.iter().filter(|leaf| leaf.id == *id).map(|leaf| &leaf.history);
    histories.any(|history| {
        history.oldest_generation() > rev.generation() || history.revs().any(|known| known == *rev)
    })
}
