//! One device. Each command is a process of its own: a real [`Client`] on a simulated disk, vault, link and clock.

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use livesync::*;
use local_store::{Memory, Store};
use parking_lot::Mutex;
use reconciler::Digest;
use reconciler::ports::{Ledger, Stat};
use replicator::{Couch, ObjectStorage, Remote};

use crate::bucket::BucketLink;
use crate::faults::{Disk, Fuse};
use crate::room::{self, Presence, Seat};
use crate::server::Link;
use crate::vault::{Files, MemoryVault};
use crate::world::{self, World};

pub type Outcome<T> = Result<T, Box<dyn Error + Send + Sync>>;

pub struct Device {
    pub files: Arc<Mutex<Files>>,
    pub fuse: Arc<Fuse>,
    pub disk: Arc<Disk>,
    pub config: Config,
    /// Whether one of its commands is running.
    pub is_busy: AtomicBool,
    /// Whether its user has chosen a side of a conflict, and is waiting for the others to be discarded.
    pub is_resolving: AtomicBool,
    /// Whether its store is lost, and it has not fetched since.
    pub has_lost_store: AtomicBool,
    /// Whether its last fetch failed.
    pub must_fetch: AtomicBool,
}

/// A device's running command.
pub struct Process {
    world: Arc<World>,
    index: usize,
    pub client: Client,
    /// The other devices that are online meanwhile.
    _peers: Vec<Arc<Client>>,
}

struct Clock(Arc<World>, usize);

impl Environment for Clock {
    fn now_ms(&self) -> i64 {
        self.0.devices[self.1].files.lock().now_ms()
    }

    fn random(&self) -> Result<u128, livesync::Error> {
        Ok(self.0.random.lock().u128(..))
    }
}

impl World {
    fn client(
        self: &Arc<Self>,
        index: usize,
        config: Config,
        disk: Arc<Memory>,
        vault: MemoryVault,
        remote: Arc<dyn Remote>,
    ) -> Outcome<Client> {
        let (root, state) = (self.scratch.path().to_owned(), State::new(Store::on(disk)?)?);
        let (secrets, environment) =
            (self.server.lock().secrets.clone(), Arc::new(Clock(self.clone(), index)));
        Ok(Client::assemble(Parts {
            root,
            config,
            secrets,
            state,
            vault: Arc::new(vault),
            remote,
            environment,
        })?)
    }

    fn open(self: &Arc<Self>, index: usize, remote: Arc<dyn Remote>) -> Outcome<Client> {
        let (device, struck) = (&self.devices[index], self.clone());
        let before_changes = Box::new(move || struck.strike(index));
        let vault = MemoryVault { files: device.files.clone(), fuse: device.fuse.clone(), before_changes };
        self.client(index, device.config.clone(), device.disk.memory(), vault, remote)
    }

    /// The files that a backup made now would bring back.
    pub async fn back_up_and_unpack(self: &Arc<Self>) -> Outcome<Files> {
        let folder = tempfile::tempdir()?;
        let (file, files) = (folder.path().join("backup"), Arc::<Mutex<Files>>::default());
        Process::start(self, 0)?.call(BackupRequest { file: file.clone() }).await?;
        let vault =
            MemoryVault { files: files.clone(), fuse: Arc::default(), before_changes: Box::new(|| ()) };
        let config = Config { chunks: Chunks::All, pull_only: true, ..Config::default() };
        self.client(0, config, Arc::default(), vault, Arc::new(BackupFile::open(&file)?))?
            .unpack(&quiet())
            .await?;
        Ok(std::mem::take(&mut files.lock()))
    }
}

impl Device {
    /// Deletes the files that a filter leaves out and that hold no edit, as a user who wants the space would.
    pub fn free_space(&self) -> Outcome<()> {
        let (records, files) =
            (State::new(Store::on(self.disk.memory())?)?.records()?, &mut *self.files.lock());
        // After an interrupted upload, a file that has its old bytes again holds an edit: it undoes that upload.
        let settled = records.into_iter().map(|(_, record)| record).filter(|record| record.intent.is_none());
        for synced in settled.filter_map(|record| record.synced) {
            let is_spare = |(bytes, stat): &(Vec<u8>, Stat)| {
                files.open != Some(stat.inode) && Digest::of(&bytes[..]).ok() == Some(synced.digest)
            };
            if files.leaves_out(&synced.path) && files.files.get(&synced.path).is_some_and(is_spare) {
                files.files.remove(&synced.path);
            }
        }
        Ok(())
    }
}

impl Process {
    pub fn start(world: &Arc<World>, index: usize) -> Outcome<Self> {
        let mut online = Vec::new();
        let remote: Arc<dyn Remote> = match world.storage.clone() {
            _ if world.remote == world::Remote::Peers => {
                let (seat, mut links) = (Seat::new(index), Vec::new());
                for Presence { device, messages } in world.peers_of(index) {
                    let other = Seat::new(device);
                    let [there, back] = room::connect(world, [seat.clone(), other.clone()], messages);
                    let peers = Arc::new(room::peers(world, other.clone(), vec![back]));
                    let client = match world.open(device, peers.clone()) {
                        Err(_) if world.devices[device].fuse.has_crashed() => continue,
                        client => Arc::new(client?),
                    };
                    peers.listen()?;
                    other.client.get_or_init(|| Arc::downgrade(&client));
                    online.push(client);
                    links.push(there);
                }
                Arc::new(room::peers(world, seat, links))
            }
            Some(storage) => {
                let link = Arc::new(BucketLink { world: world.clone(), storage, device: index });
                Arc::new(ObjectStorage::new(link, "a bucket".to_owned(), Default::default()))
            }
            None => Arc::new(Couch(Arc::new(Link { world: world.clone(), device: index }))),
        };
        Ok(Self { world: world.clone(), index, client: world.open(index, remote)?, _peers: online })
    }

    pub async fn call<C: Call>(&self, request: C) -> Result<C::Output, livesync::Error> {
        self.client.call(request, &quiet()).await
    }

    pub async fn sync(&self, allow_deletions: bool) -> Outcome<Report> {
        Ok(self.call(SyncRequest { allow_deletions, dry_run: false }).await?)
    }

    /// Tries to end one conflict, by keeping every side or else one at random, and gives its path.
    pub async fn resolve(
        &self,
        is_wanted: impl Fn(&str) -> bool,
        keeps_both: bool,
    ) -> Outcome<Option<String>> {
        self.sync(false).await?;
        let mut conflicts = self.call(ConflictsRequest::default()).await?.into_iter();
        let Some(Conflict { path, sides }) = conflicts.find(|conflict| is_wanted(&conflict.path)) else {
            return Ok(None);
        };
        let resolve = async {
            let keep = if keeps_both { Keep::Both } else { self.choose(&path, sides).await? };
            self.call(ResolveRequest { path: path.clone(), keep }).await
        };
        let outcome = resolve.await;
        self.world.devices[self.index].is_resolving.store(false, Ordering::Relaxed);
        match outcome {
            // A side's chunks were collected under it, or the conflict has changed since the user looked.
            Ok(_)
            | Err(
                livesync::Error::Path(_) | livesync::Error::Precondition(_) | livesync::Error::NotFound(_),
            ) => Ok(Some(path)),
            Err(error) => Err(error.into()),
        }
    }

    /// The user reads every side and the file itself, and gives up the lines of all but one side.
    async fn choose(&self, path: &str, mut sides: Vec<Side>) -> Result<Keep, livesync::Error> {
        let (device, kept) =
            (&self.world.devices[self.index], sides.swap_remove(self.world.below(sides.len())));
        device.is_resolving.store(true, Ordering::Relaxed);
        let into = self.world.scratch.path().join(format!("read-{}", self.index));
        let failed = |source| livesync::Error::File { path: into.clone(), source };
        for Side { rev, .. } in sides {
            std::fs::write(&into, "").map_err(failed)?;
            self.call(ReadRequest {
                path: path.to_owned(),
                rev: Some(rev.to_string()),
                unchecked: false,
                into: into.clone(),
            })
            .await?;
            self.world.users.lock().release(&std::fs::read(&into).map_err(failed)?);
        }
        let files = device.files.lock();
        let own =
            files.files.iter().filter(|(name, _)| !kept.mine && name.as_str().eq_ignore_ascii_case(path));
        own.for_each(|(_, (bytes, _))| self.world.users.lock().release(bytes));
        Ok(Keep::Revision(kept.rev.to_string()))
    }
}
