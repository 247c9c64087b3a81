//! What the store knows beside the index: its databases, their totals, and the gaps in its log.

use std::collections::BTreeMap;
use std::sync::Arc;

use datastructure::RevTree;
use serde::{Deserialize, Serialize};

use crate::frame::HEADER_BYTES;
use crate::{Body, Gap};

/// An upper bound on the changes that a missing segment held.
const CHANGES_IN_A_SEGMENT: u64 = 1 << 32;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Catalogue {
    pub databases: BTreeMap<u32, Summary>,
    /// The highest number that a database in the log has had.
    pub last_number: u32,
    pub log_bytes: u64,
    pub gaps: Vec<Gap>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Summary {
    pub name: Arc<str>,
    pub counts: Counts,
    /// How many `_local` documents it has.
    pub locals: u64,
    /// How many bytes of the log are this database's.
    pub log_bytes: u64,
    /// What `log_bytes` was after the last compaction.
    pub compacted_bytes: u64,
    /// About what its trees and `_local` documents would take in a base.
    pub record_bytes: u64,
}

/// A database's totals.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    /// The sequence number of the latest change.
    pub seq: u64,
    /// Documents with a live leaf.
    pub live: u64,
    /// Documents whose every leaf is a tombstone.
    pub deleted: u64,
    /// Bytes in the bodies of all leaves.
    pub leaf_bytes: u64,
}

impl Catalogue {
    pub fn number_of(&self, name: &str) -> Option<u32> {
        self.databases.iter().find(|(_, summary)| *summary.name == *name).map(|(number, _)| *number)
    }

    /// A database's summary. One whose creation was lost in a gap is named `recovered-N`.
    pub fn summary(&mut self, database: u32) -> &mut Summary {
        self.last_number = self.last_number.max(database);
        let recovered = || Summary { name: format!("recovered-{database}").into(), ..Summary::default() };
        self.databases.entry(database).or_insert_with(recovered)
    }

    /// Whether both have the same databases with the same totals.
    pub fn has_contents_of(&self, other: &Self) -> bool {
        let totals = |summary: &Summary| (summary.counts, summary.locals);
        self.databases.values().map(totals).eq(other.databases.values().map(totals))
    }

    /// Peers may have seen sequence numbers from the gap, so every database skips as many as it could have held.
    pub fn add_gap(&mut self, gap: Gap) {
        let changes = gap.bytes.map_or(CHANGES_IN_A_SEGMENT, |bytes| bytes.div_ceil(HEADER_BYTES as u64));
        self.databases.values_mut().for_each(|summary| summary.counts.seq += changes);
        self.gaps.push(gap);
    }
}

impl Summary {
    /// Adds an entry of the index to the totals (`sign` 1), or subtracts it (`sign` -1).
    pub fn count_record(&mut self, key: &[u8], value: Option<&Vec<u8>>, sign: i64) {
        let bytes = value.map_or(0, |value| HEADER_BYTES + key.len() + value.len());
        self.record_bytes = self.record_bytes.saturating_add_signed(sign * bytes as i64);
    }

    /// Adds a document to the totals (`sign` 1), or subtracts it (`sign` -1).
    pub fn count_tree(&mut self, tree: &RevTree<Body>, sign: i64) {
        let (leaves, counts) = (tree.leaves(), &mut self.counts);
        let Some(winner) = leaves.first() else { return };
        let count = if winner.tombstone { &mut counts.deleted } else { &mut counts.live };
        *count = count.saturating_add_signed(sign);
        let bytes: u64 = leaves.iter().filter_map(|leaf| leaf.body).map(|body| body.size()).sum();
        counts.leaf_bytes = counts.leaf_bytes.saturating_add_signed(sign * bytes as i64);
    }
}
