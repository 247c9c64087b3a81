//! A file that another device has moved is removed like a deleted one, and then written at its new path. Once that
//! has succeeded, its copy in the trash is of no use.

use std::collections::{HashMap, HashSet};

use datastructure::DocId;
use replicator::task::blocking;

use super::Applier;
use crate::model::*;

/// A synced file that is now in the trash.
pub(crate) struct Trashed {
    place: String,
    digest: Digest,
    moved_to: Option<Tag>,
}

impl Trashed {
    pub(super) fn new(place: String, planned: &Planned) -> Option<Self> {
        let Step::Remove { moved_to, .. } = planned.step else { return None };
        Some(Self { place, digest: planned.synced.as_ref()?.digest, moved_to })
    }
}

impl Applier {
    /// Takes the files that were moved out of the trash. `new` are the documents that this pass meant to add.
    pub async fn untrash_moved(self, mut trashed: Vec<Trashed>, new: Vec<DocId>) -> Result<()> {
        blocking(move || {
            let (mut digests, mut documents) = (HashSet::new(), HashSet::new());
            for id in new {
                if let Some(synced) = self.ledger.record(&id)?.synced {
                    digests.insert(synced.digest);
                    documents.insert(Some(Tag::of_document(&id)));
                }
            }
            let has_arrived =
                |it: &mut Trashed| digests.contains(&it.digest) || documents.contains(&it.moved_to);
            let mut moved: Vec<_> = trashed.extract_if(.., has_arrived).collect();
            if trashed.iter().any(|it| it.moved_to.is_some()) {
                // The new path may have come in an earlier round. Anyone can write a link, so the bytes must agree.
                let records = self.ledger.records()?.into_iter();
                let present: HashMap<_, _> = records
                    .filter_map(|(id, it)| Some((Some(Tag::of_document(&id)), it.synced?.digest)))
                    .collect();
                moved.extend(trashed.into_iter().filter(|it| present.get(&it.moved_to) == Some(&it.digest)));
            }
            moved.iter().for_each(|it| self.vault.remove_from_trash(&it.place));
            Ok(())
        })
        .await
    }
}
