//! Going back to a file's last real revision, from one that cannot be read or that is another file's.

use datastructure::{DocId, Entry, Node, Rev, RevTree};
use reconciler::ports::{Ledger, Vault};
use reconciler::{Round, Version};
use replicator::ports::Replica;

use crate::catalog::histories;
use crate::{Error, State};

/// How far back to look for a revision that can be read.
pub(super) const DEPTH: usize = 20;

pub(super) struct Fallback<'a> {
    pub round: &'a Round,
    pub state: &'a State,
    pub vault: &'a dyn Vault,
}

impl Fallback<'_> {
    /// Ends a leaf, and publishes what the file was before it, which may be a deletion. If nothing of the file is
    /// known, ending the leaf would remove it from every device, so that is done only if `may_end_file`.
    pub(super) async fn give_up(&self, id: &DocId, leaf: &Rev, may_end_file: bool) -> Result<(), Error> {
        let (round, tree) = (self.round, self.recent_history(id).await?);
        let real = last_real(round, id, &tree, leaf).await?;
        let is_unknown =
            |node: &&Node<Entry>| !node.tombstone && Some(&node.rev) != real.as_ref().map(Version::rev);
        let skipped: Vec<_> = tree.lineage(leaf).take_while(is_unknown).map(|node| &node.rev).collect();

        // The file here may be the only copy of a revision that can no longer be read.
        let is_here_newest = self.state.record(id)?.synced.is_some_and(|synced| {
            (skipped.contains(&&synced.rev) || (real.is_none() && tree.get(&synced.rev).is_none()))
                && !matches!(self.vault.probe(&synced.path), Ok(None))
        });
        if is_here_newest {
            round.upload_again(id)?;
            self.state.flush()?;
            return Ok(round.give_up(id, leaf, None).await?);
        }
        let Some(real) = real else {
            let has_a_real_side = tree.live_leaves().into_iter().any(|side| is_real(round, id, side));
            if may_end_file || has_a_real_side {
                round.give_up(id, leaf, None).await?;
            }
            return Ok(());
        };
        // The leaf may branch off an old revision, from which the file has since gone on or been deleted.
        let has_gone_on = tree.leaves().into_iter().any(|other| {
            tree.descends_from(&other.rev, real.rev())
                && if other.tombstone { skipped.len() == 1 } else { is_real(round, id, other) }
        });
        Ok(round.give_up(id, leaf, Some(&real).filter(|_| !has_gone_on)).await?)
    }

    /// The newest revision before the winner that can be read, unless that is a deletion.
    pub(super) async fn last_readable(&self, id: &DocId) -> Result<Option<Rev>, Error> {
        let (round, tree) = (self.round, self.recent_history(id).await?);
        let Some(winner) = tree.winner() else { return Ok(None) };
        let real = last_real(round, id, &tree, &winner.rev).await?;
        Ok(real.filter(|version| !version.file.deleted).map(|version| version.rev().clone()))
    }

    async fn recent_history(&self, id: &DocId) -> Result<RevTree<Entry>, Error> {
        let mut trees = histories(self.round.session(), self.state, vec![id.clone()], DEPTH).await?;
        Ok(trees.pop().map(|(_, tree)| tree).unwrap_or_default())
    }
}

/// Whether a revision is known to be one of the file that `id` belongs to.
pub(super) fn is_real(round: &Round, id: &DocId, node: &Node<Entry>) -> bool {
    node.file().is_some_and(|file| round.session().codec.is_addressed(id, &file.path))
}

/// The nearest ancestor of `leaf` that deletes the file, or whose content can be read.
async fn last_real(
    round: &Round,
    id: &DocId,
    tree: &RevTree<Entry>,
    leaf: &Rev,
) -> Result<Option<Version>, Error> {
    let ancestors = tree.lineage(leaf).skip(1).take(DEPTH).take_while(|node| !node.tombstone);
    let versions: Vec<_> = ancestors
        .filter(|node| is_real(round, id, node))
        .filter_map(|node| Version::of(tree, node))
        .collect();
    for version in versions {
        if version.file.deleted || round.digests(vec![version.file.clone()]).await?.iter().all(Result::is_ok)
        {
            return Ok(Some(version));
        }
    }
    Ok(None)
}
