//! The by-sequence index.
//!
//! Changes lie in runs, each under the last number that it was written with, because a write to sled costs
//! nearly the same for one change as for a run of them.

use datastructure::DocId;

use crate::keys::Table;
use crate::{Database, StoreError};

const RUN_CHANGES: usize = 64;

/// A sequence number, and the document that changed.
pub(crate) type Change = (u64, DocId);

impl Database {
    /// The listed changes after `since`, in order. Some may have been superseded.
    pub(crate) fn listed(&self, since: u64) -> impl Iterator<Item = Result<Change, StoreError>> {
        let runs = self.walk(Table::Sequence, Vec::new(), since.saturating_add(1).to_be_bytes().into());
        runs.flat_map(move |run| {
            match run.and_then(|(_, run)| Ok(postcard::from_bytes::<Vec<Change>>(&run)?)) {
                Ok(run) => run.into_iter().filter(|(seq, _)| *seq > since).map(Ok).collect(),
                Err(error) => vec![Err(error)],
            }
        })
    }

    /// Lists changes, which ascend from beyond every earlier one.
    pub(crate) fn list(&self, changes: &[Change]) -> Result<(), StoreError> {
        for run in changes.chunks(RUN_CHANGES) {
            let Some((last, _)) = run.last() else { continue };
            self.medium.set(
                &Table::Sequence.key(self.number, last.to_be_bytes()),
                Some(&postcard::to_stdvec(run)?),
            )?;
        }
        Ok(())
    }

    /// Takes superseded changes off the list.
    pub(crate) fn unlist(&self, mut seqs: Vec<u64>) -> Result<(), StoreError> {
        seqs.sort_unstable();
        let mut rest = &seqs[..];
        while let Some(first) = rest.first() {
            let mut found = Table::Sequence.scan(&*self.medium, self.number, b"", &first.to_be_bytes(), 1)?;
            let Some((key, run)) = found.pop() else { break };
            let (inside, beyond) =
                rest.split_at(rest.partition_point(|seq| seq.to_be_bytes()[..] <= key[..]));
            let mut run: Vec<Change> = postcard::from_bytes(&run)?;
            run.retain(|(seq, _)| inside.binary_search(seq).is_err());
            let run = (!run.is_empty()).then(|| postcard::to_stdvec(&run)).transpose()?;
            self.medium.set(&Table::Sequence.key(self.number, key), run.as_deref())?;
            rest = beyond;
        }
        Ok(())
    }
}
