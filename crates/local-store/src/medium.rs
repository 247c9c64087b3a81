use crate::StoreError;

/// A key and its value.
pub type Pair = (Vec<u8>, Vec<u8>);

/// Names one append-only pack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PackId {
    /// The number of the database that owns it.
    pub database: u32,
    /// How many compactions came before it.
    pub generation: u32,
}

/// What a [`Store`](crate::Store) is kept on: an ordered index and append-only packs.
pub trait Medium: Send + Sync {
    /// The value under a key.
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError>;
    /// Sets a key, or removes it. A crash keeps a prefix of these writes.
    fn set(&self, key: &[u8], value: Option<&[u8]>) -> Result<(), StoreError>;
    /// Up to `limit` pairs from `start` up to but not including `end`, in order.
    fn scan(&self, start: &[u8], end: &[u8], limit: usize) -> Result<Vec<Pair>, StoreError>;
    /// Makes every earlier [`Self::set`] durable.
    fn flush(&self) -> Result<(), StoreError>;

    /// Adds bodies end to end to a pack, which is created if need be. They are durable on return, at the returned offset.
    /// Several threads may append to one pack at once.
    fn append(&self, pack: PackId, bodies: &[&[u8]]) -> Result<u64, StoreError>;
    /// Bytes of a pack, or `None` once the pack is removed.
    fn read(&self, pack: PackId, offset: u64, length: usize) -> Result<Option<Vec<u8>>, StoreError>;
    /// Every pack, with its size.
    fn packs(&self) -> Result<Vec<(PackId, u64)>, StoreError>;
    /// Deletes a pack.
    fn remove_pack(&self, pack: PackId) -> Result<(), StoreError>;
}
