use std::path::Path;
use std::sync::Arc;

use crate::disk::Disk;
use crate::engine::Engine;
use crate::record::Record;
use crate::{Database, Gap, Medium, StoreError, format};

/// A set of named [`Database`]s that share one order of writes.
///
/// It closes when it and all of its databases have been dropped. If the process ends before that, the next opening
/// rebuilds the index.
pub struct Store {
    pub(crate) engine: Arc<Engine>,
}

impl Store {
    /// Opens the store in `dir`, which is created if need be. One in an earlier format is migrated first.
    pub fn open(dir: &Path) -> Result<Self, StoreError> {
        let disk = Arc::new(Disk::lock(dir)?);
        format::bring_up_to_date(&*disk, dir)?;
        // Where sled cannot work, the index stays in memory and is built at each opening.
        let index_dir = disk.lock.suits_sled().then(|| dir.to_owned());
        Ok(Self { engine: Arc::new(Engine::open(disk, index_dir)?) })
    }

    /// Opens the store whose log `medium` holds, with an index in memory.
    pub fn on(medium: Arc<dyn Medium>) -> Result<Self, StoreError> {
        Ok(Self { engine: Arc::new(Engine::open(medium, None)?) })
    }

    /// The database of this name, which is created if need be.
    pub fn database(&self, name: &str) -> Result<Arc<Database>, StoreError> {
        let number = self.engine.write(&(), |transaction, ()| {
            let catalogue = &transaction.batch.catalogue;
            if let Some(number) = catalogue.number_of(name) {
                return Ok(number);
            }
            let database = catalogue.last_number + 1;
            transaction.add(Record::Create { database, name: name.to_owned(), seq: 0 }, &[])?;
            Ok(database)
        })?;
        Ok(Arc::new(Database { engine: self.engine.clone(), number }))
    }

    /// The names of all databases, in order.
    pub fn names(&self) -> Vec<String> {
        let catalogue = self.engine.catalogue.read();
        let mut names: Vec<_> =
            catalogue.databases.values().map(|summary| summary.name.to_string()).collect();
        names.sort();
        names
    }

    /// Deletes a database, durably and at once, and tells whether it existed. [`Self::compact`] frees its space.
    pub fn delete(&self, name: &str) -> Result<bool, StoreError> {
        let existed = self.engine.write(&(), |transaction, ()| {
            let Some(database) = transaction.batch.catalogue.number_of(name) else { return Ok(false) };
            transaction.add(Record::Delete { database }, &[]).map(|()| true)
        })?;
        self.flush().map(|()| existed)
    }

    /// Makes every earlier write to any database durable.
    pub fn flush(&self) -> Result<(), StoreError> {
        self.engine.log.flush()?;
        Ok(self.engine.index().ensure_sound()?)
    }

    /// Whether a sync or the index has failed. Writes then fail until the store is opened again.
    pub fn needs_reopening(&self) -> bool {
        self.engine.log.ensure_sound().and_then(|()| self.engine.index().ensure_sound()).is_err()
    }

    /// The stretches of the log that could not be read when the index was built. Everything else is served.
    ///
    /// A damaged body leaves no gap: reading it fails with the name of its document.
    pub fn gaps(&self) -> Vec<Gap> {
        self.engine.catalogue.read().gaps.clone()
    }

    /// Stops reporting the current gaps. Call it once their content has been restored.
    pub fn dismiss_gaps(&self) -> Result<(), StoreError> {
        self.engine.write(&(), |transaction, ()| {
            let starts: Vec<_> = transaction.batch.catalogue.gaps.iter().map(|gap| gap.start).collect();
            if starts.is_empty() { Ok(()) } else { transaction.add(Record::Dismiss(starts), &[]) }
        })
    }
}
