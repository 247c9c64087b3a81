//! Keys of the index: a database's number, a byte for the table, then the table's own key.

use crate::StoreError;
use crate::index::{Index, Pair};

/// How many pairs a walk holds in memory at once.
const SCAN_PAIRS: usize = 1_000;
/// A scan of long revision trees ends early.
pub(crate) const SCAN_BYTES: usize = 1 << 20;

#[derive(Clone, Copy)]
#[repr(u8)]
pub(crate) enum Table {
    /// Document id to [`Stored`](crate::Stored).
    Documents = b'd',
    /// `_local` documents.
    Local = b'l',
    /// Runs of sequence numbers with their document ids.
    Sequence = b's',
}

impl Table {
    const PREFIX_BYTES: usize = 5;

    pub fn key(self, database: u32, key: impl AsRef<[u8]>) -> Vec<u8> {
        [&database.to_be_bytes()[..], &[self as u8], key.as_ref()].concat()
    }

    /// The pairs whose own key begins with `prefix` and is not below `start`, in order.
    ///
    /// Each scan reads the index that `index` gives at the time, so a walk outlasts a compaction.
    pub fn walk<I: AsRef<Index>, F: Fn() -> I>(
        self,
        index: F,
        database: u32,
        prefix: &[u8],
        start: &[u8],
    ) -> impl Iterator<Item = Result<Pair, StoreError>> + use<I, F> {
        // This byte ends the range: it occurs in no UTF-8 name, and begins no realistic sequence number.
        let end = self.key(database, [prefix, &[0xff]].concat());
        let (mut next, mut limit) = (Some(self.key(database, start.max(prefix))), 1);
        let scans = std::iter::from_fn(move || {
            let scan = index().as_ref().scan(&next.take()?, &end, limit);
            // Scans grow, so that a short walk reads little.
            limit = SCAN_PAIRS.min(limit * 4);
            next = scan.as_ref().ok().and_then(|scan| scan.last()).map(|(last, _)| [last, &[0][..]].concat());
            let own_key = |(mut key, value): Pair| {
                key.drain(..Self::PREFIX_BYTES);
                Ok((key, value))
            };
            Some(scan.map_or_else(|error| vec![Err(error)], |scan| scan.into_iter().map(own_key).collect()))
        });
        scans.flatten()
    }
}

pub(crate) fn text(key: Vec<u8>) -> Result<String, StoreError> {
    String::from_utf8(key).map_err(|_| StoreError::Damaged("a key is not UTF-8"))
}
