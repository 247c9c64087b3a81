use std::collections::BTreeMap;

use parking_lot::Mutex;

use crate::{Medium, PackId, Pair, StoreError};

/// A [`Medium`] that lasts as long as the value, for tests and simulations.
#[derive(Default)]
pub struct Memory {
    index: Mutex<BTreeMap<Vec<u8>, Vec<u8>>>,
    packs: Mutex<BTreeMap<PackId, Vec<u8>>>,
}

impl Medium for Memory {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        Ok(self.index.lock().get(key).cloned())
    }

    fn set(&self, key: &[u8], value: Option<&[u8]>) -> Result<(), StoreError> {
        match value {
            Some(value) => self.index.lock().insert(key.to_vec(), value.to_vec()),
            None => self.index.lock().remove(key),
        };
        Ok(())
    }

    fn scan(&self, start: &[u8], end: &[u8], limit: usize) -> Result<Vec<Pair>, StoreError> {
        let index = self.index.lock();
        let pairs = index.range(start.to_vec()..).take_while(|(key, _)| key.as_slice() < end).take(limit);
        Ok(pairs.map(|(key, value)| (key.clone(), value.clone())).collect())
    }

    fn flush(&self) -> Result<(), StoreError> {
        Ok(())
    }

    fn append(&self, pack: PackId, bodies: &[&[u8]]) -> Result<u64, StoreError> {
        let mut packs = self.packs.lock();
        let pack = packs.entry(pack).or_default();
        let offset = pack.len() as u64;
        pack.extend(bodies.concat());
        Ok(offset)
    }

    fn read(&self, pack: PackId, offset: u64, length: usize) -> Result<Option<Vec<u8>>, StoreError> {
        let packs = self.packs.lock();
        let Some(pack) = packs.get(&pack) else { return Ok(None) };
        let bytes = pack.get(offset as usize..).and_then(|rest| rest.get(..length));
        Ok(Some(bytes.ok_or(StoreError::Damaged("a pack is cut short"))?.to_vec()))
    }

    fn packs(&self) -> Result<Vec<(PackId, u64)>, StoreError> {
        Ok(self.packs.lock().iter().map(|(id, bytes)| (*id, bytes.len() as u64)).collect())
    }

    fn remove_pack(&self, pack: PackId) -> Result<(), StoreError> {
        self.packs.lock().remove(&pack);
        Ok(())
    }
}
