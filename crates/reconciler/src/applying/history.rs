//! Saving an attachment for the device's history, while it is still on the disk. A note needs nothing here, since each
//! of its versions is saved as a merge base.

use std::collections::HashSet;
use std::sync::Arc;

use codec::Codec;
use replicator::task::blocking;

use super::Applier;
use crate::content::REQUEST_BYTES;
use crate::model::*;

impl Applier {
    /// Saves the chunks that `plan` takes off the disk and does not write again, as far as they fit.
    pub async fn keep_replaced_attachments(self, plan: &[Planned], codec: Arc<Codec>) -> Result<()> {
        let (mut room, mut files) = (self.ledger.attachment_history_bytes(), Vec::new());
        for Planned { step, synced, .. } in plan {
            if let Step::Write { replacing: Some(file), .. } | Step::Remove { file, moved_to: None, .. } =
                step
                && synced.as_ref().is_some_and(|synced| file.has_bytes_of(synced))
                && !merge::is_mergeable(file.path.as_str())
                && let Some(left) = room.checked_sub(file.found.stat.size)
            {
                room = left;
                files.push((file.path.clone(), file.found.stat.size));
            }
        }
        if files.is_empty() {
            return Ok(());
        }
        let written =
            plan.iter().filter_map(|planned| planned.step.writes()).filter(|it| !is_mergeable(&it.file));
        let staying: HashSet<_> = written.flat_map(|version| version.file.chunks()).cloned().collect();
        blocking(move || {
            let (mut batch, mut bytes) = (Vec::new(), 0);
            for (path, size) in files {
                // What cannot be read here is read from the remote after the round.
                let pieces = self.vault.open(&path).map(|file| codec.split(path.as_str(), size, file));
                for piece in pieces.into_iter().flatten().flatten().filter(|it| !staying.contains(&it.id)) {
                    bytes += piece.chunk.data.len() as u64;
                    batch.push(piece);
                    if bytes >= REQUEST_BYTES {
                        self.ledger.keep_pieces(&std::mem::take(&mut batch))?;
                        bytes = 0;
                    }
                }
            }
            Ok(self.ledger.keep_pieces(&batch)?)
        })
        .await
    }
}
