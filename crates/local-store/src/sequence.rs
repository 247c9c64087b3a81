//! The by-sequence index.
//!
//! Neighbouring changes share one value, a run, because a write to sled costs nearly the same for one change as for
//! many. A run is its changes end to end, in no order.

use std::collections::BTreeMap;

use datastructure::DocId;

use crate::index::{Index, Write};
use crate::keys::Table;
use crate::{Database, StoreError};

const RUN_CHANGES: u64 = 64;

/// Edits to runs, by database and run: the changes to add, and the sequence numbers to remove.
#[derive(Default)]
pub(crate) struct Runs(BTreeMap<(u32, u64), (Vec<u8>, Vec<u64>)>);

impl Runs {
    pub fn add(&mut self, database: u32, seq: u64, id: &DocId) -> Result<(), StoreError> {
        let (added, _) = self.0.entry((database, seq / RUN_CHANGES)).or_default();
        postcard::to_io(&(seq, id.as_str()), added)?;
        Ok(())
    }

    pub fn remove(&mut self, database: u32, seq: u64) {
        if seq != 0 {
            self.0.entry((database, seq / RUN_CHANGES)).or_default().1.push(seq);
        }
    }

    pub fn finish(self, index: &Index) -> Result<Vec<Write>, StoreError> {
        let mut writes = Vec::new();
        for ((database, run), (added, removed)) in self.0 {
            let key = Table::Sequence.key(database, run.to_be_bytes());
            let mut kept = index.get(&key)?.unwrap_or_default();
            if !removed.is_empty() {
                let before = std::mem::take(&mut kept);
                for change in parse(&before)?.iter().filter(|(seq, _)| !removed.contains(seq)) {
                    postcard::to_io(change, &mut kept)?;
                }
            }
            writes.push((key, Some([kept, added].concat()).filter(|run| !run.is_empty())));
        }
        Ok(writes)
    }
}

impl Database {
    /// The latest change of each document, if it is after `since`, in order.
    pub(crate) fn listed(&self, since: u64) -> impl Iterator<Item = Result<(u64, DocId), StoreError>> {
        let runs = self.walk(Table::Sequence, b"", &(since / RUN_CHANGES).to_be_bytes());
        let changes = move |run: Vec<u8>| {
            let mut changes = parse(&run)?;
            changes.retain(|(seq, _)| *seq > since);
            changes.sort_unstable();
            Ok(changes.into_iter().map(|(seq, id)| Ok((seq, DocId::new(id)))).collect())
        };
        runs.flat_map(move |run| {
            run.and_then(|(_, run)| changes(run)).unwrap_or_else(|error| vec![Err(error)])
        })
    }
}

fn parse(mut run: &[u8]) -> Result<Vec<(u64, &str)>, StoreError> {
    let mut changes = Vec::new();
    while !run.is_empty() {
        let change;
        (change, run) = postcard::take_from_bytes(run)?;
        changes.push(change);
    }
    Ok(changes)
}
