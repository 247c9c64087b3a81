use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::disk::Disk;
use crate::keys::{Table, text};
use crate::{Database, Medium, StoreError};

/// The number under which the catalogue lies. Databases count up from 1, and no number is used twice.
const CATALOGUE: u32 = 0;
const KEYS_PER_SWEEP: usize = 2_000;

/// A set of named [`Database`]s that share one order of writes.
pub struct Store {
    medium: Arc<dyn Medium>,
    databases: Mutex<BTreeMap<String, Arc<Database>>>,
}

impl Store {
    /// Opens the store in `dir`, which is created if need be.
    pub fn open(dir: &Path) -> Result<Self, StoreError> {
        Self::on(Arc::new(Disk::open(dir)?))
    }

    /// Opens the store that `medium` holds.
    pub fn on(medium: Arc<dyn Medium>) -> Result<Self, StoreError> {
        let mut databases = BTreeMap::new();
        for (name, number) in Table::Catalogue.scan(&*medium, CATALOGUE, b"", b"", usize::MAX)? {
            databases.insert(
                text(name)?,
                Arc::new(Database::open(medium.clone(), postcard::from_bytes(&number)?)?),
            );
        }
        // A crash can cut a deletion short. Packs under a number that the index never gave out are left alone.
        let last = last_number(&*medium)?;
        for (pack, _) in medium.packs()? {
            if pack.database <= last && databases.values().all(|database| database.number != pack.database) {
                // It only frees space, which is no reason to stay closed.
                let _ = medium.remove_pack(pack);
            }
        }
        Ok(Self { medium, databases: Mutex::new(databases) })
    }

    /// The database of this name, which is created if need be.
    pub fn database(&self, name: &str) -> Result<Arc<Database>, StoreError> {
        let mut databases = self.databases.lock();
        if let Some(database) = databases.get(name) {
            return Ok(database.clone());
        }
        let last = last_number(&*self.medium)?;
        let number = postcard::to_stdvec(&(last + 1))?;
        self.medium.set(&Table::Header.key(CATALOGUE, ""), Some(&number))?;
        self.medium.set(&Table::Catalogue.key(CATALOGUE, name), Some(&number))?;
        let database = Arc::new(Database::open(self.medium.clone(), last + 1)?);
        databases.insert(name.to_owned(), database.clone());
        Ok(database)
    }

    /// The names of all databases, in order.
    pub fn names(&self) -> Vec<String> {
        self.databases.lock().keys().cloned().collect()
    }

    /// Deletes a database, durably and at once, then frees its space. Tells whether it existed.
    pub fn delete(&self, name: &str) -> Result<bool, StoreError> {
        let mut databases = self.databases.lock();
        let Some(number) = databases.get(name).map(|database| database.number) else { return Ok(false) };
        self.medium.set(&Table::Catalogue.key(CATALOGUE, name), None)?;
        databases.remove(name);
        drop(databases);
        self.medium.flush()?;

        for (pack, _) in self.medium.packs()?.into_iter().filter(|(pack, _)| pack.database == number) {
            self.medium.remove_pack(pack)?;
        }
        let (mut start, end) = (number.to_be_bytes().to_vec(), (number + 1).to_be_bytes());
        loop {
            let mut pairs = self.medium.scan(&start, &end, KEYS_PER_SWEEP)?;
            pairs.iter().try_for_each(|(key, _)| self.medium.set(key, None))?;
            self.medium.flush()?;
            match pairs.pop() {
                Some((last, _)) => start = last,
                None => return Ok(true),
            }
        }
    }

    /// Makes every earlier write to any database durable.
    pub fn flush(&self) -> Result<(), StoreError> {
        self.medium.flush()
    }
}

fn last_number(medium: &dyn Medium) -> Result<u32, StoreError> {
    let counter = medium.get(&Table::Header.key(CATALOGUE, ""))?;
    Ok(counter.map_or(Ok(CATALOGUE), |last| postcard::from_bytes(&last))?)
}
