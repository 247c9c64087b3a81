//! Keys of the index: a database's number, a byte for the table, then the table's own key.

use crate::{Medium, Pair, StoreError};

#[derive(Clone, Copy)]
#[repr(u8)]
pub(crate) enum Table {
    /// Database names, under database number 0.
    Catalogue = b'c',
    /// Document id to [`Stored`](crate::Stored).
    Documents = b'd',
    /// The one header of a database.
    Header = b'h',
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

    /// Up to `limit` pairs whose own key begins with `prefix` and is not below `start`.
    pub fn scan(
        self,
        medium: &dyn Medium,
        database: u32,
        prefix: &[u8],
        start: &[u8],
        limit: usize,
    ) -> Result<Vec<Pair>, StoreError> {
        // No UTF-8 name, and no sequence number in reach, continues with this byte.
        let end = self.key(database, [prefix, &[0xff]].concat());
        let mut pairs = medium.scan(&self.key(database, start.max(prefix)), &end, limit)?;
        pairs.iter_mut().for_each(|(key, _)| drop(key.drain(..Self::PREFIX_BYTES)));
        Ok(pairs)
    }
}

pub(crate) fn text(key: Vec<u8>) -> Result<String, StoreError> {
    String::from_utf8(key).map_err(|_| StoreError::Damaged("a key is not UTF-8"))
}
