//! How a device that never writes notices a server that was restored from an older copy.
//!
//! Such a server uses its sequence numbers again, so the feed would skip changes. A writer's marker shows that. A
//! reader remembers the last revisions that it saw, its witnesses, and checks that the server still knows them.

use datastructure::{DocId, Rev};

use crate::ports::{Remote, Wanted};
use crate::task::blocking;
use crate::{Access, Error, RemoteError, Session};

const WITNESSES: usize = 4;

impl Session {
    /// Chooses the first witnesses after a fetch, which tells no order of changes. The latest files stand in for that.
    pub async fn choose_witnesses(&self) -> Result<(), Error> {
        let replica = self.replica.clone();
        let mut files = blocking(move || {
            let mut files = Vec::new();
            for id in replica.changed_since(0)?.0 {
                let tree = replica.tree(&id)?;
                files.extend(
                    tree.winner().and_then(|winner| Some((winner.file()?.mtime, id, winner.rev.clone()))),
                );
            }
            Ok::<_, Error>(files)
        })
        .await?;
        files.sort();
        self.add_witnesses(files.into_iter().map(|(_, id, rev)| (id, rev)).collect())
    }

    /// Takes the last of `revisions` as witnesses, if this session only reads.
    pub(crate) fn add_witnesses(&self, revisions: Vec<(DocId, Rev)>) -> Result<(), Error> {
        if self.access == Access::Read
            && !revisions.is_empty()
            && let Some(mut membership) = self.replica.membership()?
        {
            membership.witnesses.extend(revisions);
            membership.witnesses.drain(..membership.witnesses.len().saturating_sub(WITNESSES));
            self.replica.set_membership(&membership)?;
        }
        Ok(())
    }
}

/// Whether the server has lost any of these revisions. One that is older than it remembers does not count.
pub(crate) async fn is_any_lost(
    remote: &dyn Remote,
    witnesses: &[(DocId, Rev)],
) -> Result<bool, RemoteError> {
    if witnesses.is_empty() {
        return Ok(false);
    }
    let wanted: Vec<_> = witnesses.iter().map(|(id, _)| (id.clone(), Wanted::Leaves)).collect();
    let leaves = remote.fetch(&wanted, true).await?;
    let is_known = |(id, rev): &(DocId, Rev)| {
        let mut histories = leaves.iter().filter(|leaf| leaf.id == *id).map(|leaf| &leaf.history);
        histories.any(|history| {
            history.oldest_generation() > rev.generation() || history.revs().any(|known| known == *rev)
        })
    };
    Ok(!witnesses.iter().all(is_known))
}
