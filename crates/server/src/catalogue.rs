//! The databases. No request sees a write before it is durable.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::UNIX_EPOCH;

use hyper::StatusCode;
use local_store::{Database, Store, StoreError};
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::admin::random_hex;
use crate::group_lock::GroupLock;
use crate::http::{Refusal, Result};

/// The store's local record for a database's [`Identity`]. Clients' records all begin with `_local/`.
const IDENTITY: &str = "identity";
const RECOVERY_HINT: &str = "everything else is served. To send again what the server lacks, run `livesync fetch` and \
                        then `livesync repair` on each device";

pub(crate) struct Catalogue {
    store: Arc<Store>,
    databases: RwLock<BTreeMap<String, Arc<Db>>>,
    /// Held to create or delete, so that lookups never wait for the disk.
    changing: Mutex<()>,
    is_compacting: Arc<AtomicBool>,
    /// Cancelled once memory may hold what the disk does not, or the index has failed. The store must then be reopened.
    pub broken: CancellationToken,
}

pub(crate) struct Db {
    pub name: String,
    pub identity: Identity,
    /// Signals each new sequence number, and the database's end.
    pub changed: watch::Sender<()>,
    /// Held by an ordinary edit from reading a tree until its write, so that two edits cannot take the same parent.
    pub editing: Mutex<()>,
    store: Arc<Store>,
    broken: CancellationToken,
    database: Arc<Database>,
    /// A writer holds this until its write is durable. Otherwise a peer could checkpoint past a change, or skip sending
    /// a revision, that a crash then undoes.
    lock: GroupLock,
    is_deleted: AtomicBool,
}

/// What tells a database from an earlier one of the same name.
#[derive(Serialize, Deserialize)]
pub(crate) struct Identity {
    pub uuid: String,
    /// Seconds since 1970.
    pub created: u64,
}

impl Catalogue {
    pub fn new(store: Store) -> Result<Self, StoreError> {
        let (store, broken) = (Arc::new(store), CancellationToken::new());
        for gap in store.gaps() {
            tracing::error!("the store is damaged: it has lost {gap}; {RECOVERY_HINT}");
        }
        let databases =
            store.names().into_iter().map(|name| Ok((name.clone(), Db::open(&store, &broken, name)?)));
        let databases = RwLock::new(databases.collect::<Result<_, StoreError>>()?);
        Ok(Self { store, databases, changing: Mutex::new(()), is_compacting: Arc::default(), broken })
    }

    pub fn names(&self) -> Vec<String> {
        self.databases.read().keys().cloned().collect()
    }

    pub fn get(&self, name: &str) -> Result<Arc<Db>> {
        self.databases.read().get(name).cloned().ok_or_else(Refusal::no_database)
    }

    pub fn create(&self, name: &str) -> Result<()> {
        if !is_database_name(name) {
            return Err(Refusal::new(StatusCode::BAD_REQUEST, "illegal_database_name", NAME_RULE));
        }
        let _changing = self.changing.lock();
        if self.get(name).is_ok() {
            return Err(Refusal::new(
                StatusCode::PRECONDITION_FAILED,
                "file_exists",
                "The database already exists.",
            ));
        }
        let db =
            Db::open(&self.store, &self.broken, name.to_owned()).inspect_err(|_| self.broken.cancel())?;
        self.databases.write().insert(name.to_owned(), db);
        Ok(())
    }

    pub fn delete(&self, name: &str) -> Result<()> {
        let _changing = self.changing.lock();
        let db = self.get(name)?;
        self.databases.write().remove(name);
        db.is_deleted.store(true, Ordering::SeqCst);
        db.lock.drain();
        db.changed.send_replace(());
        self.store.delete(name).inspect_err(|_| self.broken.cancel())?;
        Ok(())
    }

    /// Stops reporting the store's gaps, which every start otherwise does.
    pub fn dismiss_gaps(&self) -> Result<()> {
        Ok(self.store.dismiss_gaps()?)
    }

    pub fn is_due_for_compaction(&self) -> bool {
        self.store.is_mostly_waste()
    }

    pub fn is_compacting(&self) -> bool {
        self.is_compacting.load(Ordering::SeqCst)
    }

    /// Returns a job that compacts every database, or `None` if one is running. It counts as running from now on.
    pub fn claim_compaction(&self) -> Option<impl FnOnce() + use<>> {
        let (store, broken, is_compacting) =
            (self.store.clone(), self.broken.clone(), self.is_compacting.clone());
        (!self.is_compacting.swap(true, Ordering::SeqCst)).then_some(move || {
            if let Err(error) = store.compact(|_| 0) {
                tracing::error!("could not compact the databases: {error}");
            }
            is_compacting.store(false, Ordering::SeqCst);
            if store.needs_reopening() {
                broken.cancel();
            }
        })
    }
}

impl Db {
    fn open(store: &Arc<Store>, broken: &CancellationToken, name: String) -> Result<Arc<Self>, StoreError> {
        let database = store.database(&name)?;
        let identity = match database.local(IDENTITY)? {
            Some(record) => serde_json::from_slice(&record)
                .map_err(|_| StoreError::Damaged("a database's identity is malformed"))?,
            None => {
                let identity = Identity { uuid: random_hex()?, created: seconds_now() };
                database.set_local(IDENTITY, Some(serde_json::json!(identity).to_string().as_bytes()))?;
                identity
            }
        };
        store.flush()?;
        Ok(Arc::new(Self {
            name,
            identity,
            changed: watch::Sender::new(()),
            editing: Mutex::new(()),
            store: store.clone(),
            broken: broken.clone(),
            database,
            lock: GroupLock::default(),
            is_deleted: AtomicBool::new(false),
        }))
    }

    /// Reads durable state. Writers wait meanwhile.
    pub fn read<T>(&self, look: impl FnOnce(&Database) -> Result<T>) -> Result<T> {
        let _guard = self.lock.read();
        self.check()?;
        look(&self.database).inspect_err(|_| {
            if self.store.needs_reopening() {
                self.broken.cancel();
            }
        })
    }

    /// Changes the database. Other writers may run meanwhile, but no reader. The change is durable on return.
    pub fn write<T>(&self, change: impl FnOnce(&Database) -> Result<T>) -> Result<T> {
        let _guard = self.lock.write();
        self.check()?;
        let before = self.database.counts().seq;
        let unflushed = self.broken.clone().drop_guard();
        let outcome = change(&self.database);
        self.store.flush()?;
        unflushed.disarm();
        if self.database.counts().seq != before {
            self.changed.send_replace(());
        }
        outcome
    }

    fn check(&self) -> Result<()> {
        if self.is_deleted.load(Ordering::SeqCst) {
            Err(Refusal::no_database())
        } else if self.broken.is_cancelled() {
            Err(Refusal::internal("a write could not be made durable"))
        } else {
            Ok(())
        }
    }
}

impl Identity {
    /// The sequence token for a position. Peers read the number in front to show progress.
    pub fn token(&self, seq: u64) -> String {
        format!("{seq}-{}", self.uuid)
    }

    /// The position that a token names. One from elsewhere, or beyond the latest, starts from the beginning.
    /// Once a restored folder has caught up with a token, only the peer's `_local` checkpoint shows the rollback.
    pub fn position(&self, token: &str, latest: u64) -> Result<u64> {
        match token.trim_matches('"') {
            "0" => Ok(0),
            "now" => Ok(latest),
            token => match token.split_once('-').map(|(seq, uuid)| (seq.parse(), uuid)) {
                Some((Ok(seq), uuid)) => Ok(if uuid == self.uuid && seq <= latest { seq } else { 0 }),
                _ => Err(Refusal::bad_request("`since` is not a sequence token.")),
            },
        }
    }
}

pub(crate) fn seconds_now() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

pub const NAME_RULE: &str =
    "A database name starts with a lower-case letter, and has up to 238 of a-z 0-9 _ $ ( ) + - /";

pub fn is_database_name(name: &str) -> bool {
    let is_allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9') || b"_$()+-/".contains(&byte);
    name.starts_with(|first: char| first.is_ascii_lowercase())
        && name.bytes().all(is_allowed)
        && name.len() <= 238
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn after_a_failed_flush_no_database_is_read_or_written() {
        static IS_FAILING: AtomicBool = AtomicBool::new(false);
        let disk = local_store::Memory::failing(|| match IS_FAILING.load(Ordering::SeqCst) {
            true => Err(std::io::ErrorKind::StorageFull.into()),
            false => Ok(()),
        });
        let catalogue = Catalogue::new(Store::on(Arc::new(disk)).unwrap()).unwrap();
        let dbs = ["a", "b"].map(|name| catalogue.create(name).and_then(|()| catalogue.get(name)).unwrap());
        let write = |db: &Db| db.write(|database| Ok(database.set_local("x", Some(b"1"))?));
        assert!(dbs.iter().all(|db| write(db).is_ok() && db.read(|_| Ok(())).is_ok()));

        let then_fail = |database: &Database| {
            database.set_local("x", Some(b"2"))?;
            IS_FAILING.store(true, Ordering::SeqCst);
            Ok(())
        };
        assert!(dbs[0].write(then_fail).is_err());
        IS_FAILING.store(false, Ordering::SeqCst);
        assert!(catalogue.broken.is_cancelled());
        assert!(dbs.iter().all(|db| write(db).is_err() && db.read(|_| Ok(())).is_err()));
        assert!(dbs.iter().all(|db| db.write::<()>(|_| panic!("the write began")).is_err()));
    }
}
