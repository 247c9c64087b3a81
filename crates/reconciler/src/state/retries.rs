//! The documents that the next pass of a run plans again.

use std::collections::HashSet;
use std::mem::take;
use std::sync::Arc;

use datastructure::{DocId, Metadata};
use parking_lot::Mutex;

use crate::model::*;

#[derive(Default)]
pub(crate) struct Retries(Mutex<Queues>);

#[derive(Default)]
struct Queues {
    due: Vec<DocId>,
    /// Due only if this pass publishes anything.
    after_publishing: Vec<DocId>,
    /// Versions that could not be written because a chunk is missing.
    incomplete: Vec<(DocId, Arc<Metadata>)>,
    /// A document is retried once in a run, so that a file that changes all the time cannot hold the others up.
    failed: HashSet<DocId>,
    failed_to_settle: HashSet<DocId>,
}

impl Retries {
    pub fn begin_run(&self) {
        *self.0.lock() = Queues::default();
    }

    pub(super) fn note_failure(&self, planned: &Planned, cause: &Cause) {
        let (mut queues, id) = (self.0.lock(), planned.id.clone());
        let is_first = queues.failed.insert(id.clone());
        match (&planned.step, cause) {
            (Step::Settle(_), _) => {
                queues.failed_to_settle.insert(id.clone());
                queues.due.push(id);
            }
            (_, Cause::Changing) if is_first => queues.due.push(id),
            (Step::Write { version, .. }, Cause::MissingChunk(_)) if is_first => {
                queues.incomplete.push((id, version.file.clone()))
            }
            _ => {}
        }
    }

    pub fn has_failed_to_settle(&self, id: &DocId) -> bool {
        self.0.lock().failed_to_settle.contains(id)
    }

    pub fn retry_after_publishing(&self, id: &DocId) {
        self.0.lock().after_publishing.push(id.clone());
    }

    /// The documents that are due, and the versions that are due if their chunks can be revived.
    pub fn take(&self, has_published: bool) -> (Vec<DocId>, Vec<(DocId, Arc<Metadata>)>) {
        let Queues { due, after_publishing, incomplete, .. } = &mut *self.0.lock();
        due.extend(after_publishing.drain(..).filter(|_| has_published));
        (take(due), take(incomplete))
    }
}
