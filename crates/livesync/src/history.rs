//! Older revisions, which a pull does not bring.

use datastructure::{DocId, Entry, RevTree};
use replicator::Session;
use replicator::ports::Replica;

use crate::{Error, State};

/// Documents with the bodies of up to `depth` revisions on each branch, as far as this device or the server has them.
pub(crate) async fn histories(
    session: &Session,
    state: &State,
    ids: Vec<DocId>,
    depth: usize,
) -> Result<Vec<(DocId, RevTree<Entry>)>, Error> {
    let mut wanted = Vec::new();
    for id in &ids {
        let tree = state.tree(id)?;
        let revs = tree
            .leaves()
            .into_iter()
            .flat_map(|leaf| tree.lineage(&leaf.rev).take(depth))
            .map(|node| node.rev.clone());
        wanted.extend(state.unknown(id, revs.collect())?.into_iter().map(|rev| (id.clone(), rev)));
    }
    wanted.sort();
    wanted.dedup();
    session.pull_revisions(wanted).await?;
    ids.into_iter().map(|id| Ok((id.clone(), state.whole_tree(&id)?))).collect()
}
