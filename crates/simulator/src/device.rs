//! One device. Each command is a process of its own, on the real crates.

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use codec::{Format, Secrets};
use datastructure::{DocId, Milestone};
use gc::ports::{BoxError, Direction};
use livesync::{Choices, Collection, State};
use local_store::Store;
use parking_lot::Mutex;
use reconciler::ports::{Ledger, Stat};
use reconciler::{
    Cause, Digest, Mode, Reconciler, Report, Resolution, Round, RoundOptions, Scope, Settings, live_versions,
};
use replicator::ports::Replica;
use replicator::{Access, LockChange, Peer, PeerOptions, Survey, establish, examine};

use crate::faults::{Disk, Fuse};
use crate::server::Link;
use crate::vault::{Files, MemoryVault};
use crate::world::World;

pub type Outcome<T> = Result<T, Box<dyn Error + Send + Sync>>;

pub struct Device {
    pub files: Arc<Mutex<Files>>,
    pub fuse: Arc<Fuse>,
    pub disk: Arc<Disk>,
    /// Whether one of its commands is running.
    pub is_busy: AtomicBool,
    pub all_chunks: bool,
    pub keep_both: bool,
    pub only_pulls: bool,
    /// Whether its store is lost, and it has not fetched since.
    pub has_lost_store: AtomicBool,
}

/// A device's running command.
pub struct Process {
    world: Arc<World>,
    index: usize,
    state: Arc<State>,
    link: Arc<Link>,
    options: PeerOptions,
}

impl Process {
    pub fn start(world: &Arc<World>, index: usize) -> Outcome<Self> {
        let device = &world.devices[index];
        let state = Arc::new(State::new(Store::on(device.disk.memory())?)?);
        let name = replicator::Device {
            node: format!("node{index}"),
            name: format!("device {index}"),
            vault: String::new(),
        };
        let options =
            PeerOptions { device: name, secrets: Secrets::default(), all_chunks: device.all_chunks };
        Ok(Self {
            world: world.clone(),
            index,
            state,
            link: Arc::new(Link { world: world.clone(), device: index }),
            options,
        })
    }

    /// Creates the database, or joins it afresh as `fetch` does.
    pub async fn join(&self, creates: bool) -> Outcome<()> {
        let (format, secrets) = (Format::default(), Secrets::default());
        let examined = match creates {
            true => {
                establish(&*self.link, &self.options.device, &format, secrets, LockChange::Unlock, 0).await?
            }
            false => examine(&*self.link, secrets, &format).await?,
        };
        self.state.reset()?;
        Ok(self.peer().join(&examined)?)
    }

    /// What `fetch` does before its first ordinary round.
    pub async fn fetch(&self) -> Outcome<Report> {
        self.join(false).await?;
        Ok(self.round_in(Mode::Joining(Choices::default()), false).await?.run(Scope::Everything).await?)
    }

    /// Deletes the files that a filter leaves out and that hold no edit, as a user who wants the space would.
    pub fn free_space(&self) -> Outcome<()> {
        let files = &mut *self.world.devices[self.index].files.lock();
        for synced in self.state.records()?.into_iter().filter_map(|(_, record)| record.synced) {
            let is_spare = |(bytes, stat): &(Vec<u8>, Stat)| {
                files.open != Some(stat.inode) && Digest::of(&bytes[..]).ok() == Some(synced.digest)
            };
            if files.leaves_out(&synced.path) && files.files.get(&synced.path).is_some_and(is_spare) {
                files.files.remove(&synced.path);
            }
        }
        Ok(())
    }

    pub fn has_local_changes(&self) -> Outcome<bool> {
        Ok(!self.reconciler().local_changes(&*self.peer().codec()?, &*self.state)?.0.is_empty())
    }

    pub async fn sync(&self, scope: Scope, allows_deletions: bool) -> Outcome<Report> {
        Ok(self.round(allows_deletions).await?.run(scope).await?)
    }

    /// Ends one conflict, and gives the content of the sides that the user chose to discard.
    pub async fn resolve(
        &self,
        is_wanted: impl Fn(&str) -> bool,
        copy_others: bool,
        mut discarding: impl FnMut(&[u8]),
    ) -> Outcome<Option<DocId>> {
        let round = self.round(false).await?;
        round.run(Scope::Everything).await?;
        for id in self.state.changed_since(0)?.0 {
            let mut sides = live_versions(&self.state.tree(&id)?);
            if sides.len() > 1 && is_wanted(id.as_str()) {
                let kept = sides.swap_remove(self.world.random.lock().usize(..sides.len()));
                let discarded = round
                    .read(sides.into_iter().filter(|_| !copy_others).map(|side| side.file).collect())
                    .await?;
                // A side whose chunks were collected under it cannot be judged until another device revives them.
                let Ok(discarded) = discarded.into_iter().collect::<Result<Vec<_>, _>>() else {
                    return Ok(Some(id));
                };
                discarded.iter().for_each(|bytes| discarding(bytes));
                match round.resolve(&id, Resolution { keep: kept.rev().clone(), copy_others }).await? {
                    Ok(()) | Err(Cause::MissingChunk(_)) => {}
                    Err(cause) => return Err(cause.into()),
                }
                round.run(Scope::Everything).await?;
                return Ok(Some(id));
            }
        }
        Ok(None)
    }

    pub async fn collect_garbage(&self, expires_deletions: bool) -> Outcome<u64> {
        let (round, state) = (self.round(false).await?, self.state.clone());
        let collection =
            Collection { round, state, all_chunks: self.options.all_chunks, with_history: false, now_ms: 0 };
        let retention = gc::Retention {
            history_since: None,
            expire_deleted_before: expires_deletions.then_some(i64::MAX),
        };
        let options = gc::Options { retention, compact: false, ..gc::Options::default() };
        let gc = gc::Gc {
            remote: &Replication(&collection.round),
            inventory: &collection,
            sweeper: &collection,
            options,
        };
        Ok(gc.apply(gc.plan(&gc::Unattended::Always).await?, drop).await?.collected)
    }

    fn peer(&self) -> Peer {
        Peer::new(self.link.clone(), self.state.clone(), self.options.clone())
    }

    fn reconciler(&self) -> Reconciler {
        let (world, index, device) = (self.world.clone(), self.index, &self.world.devices[self.index]);
        let before_changes = Box::new(move || world.strike(index));
        let vault = MemoryVault { files: device.files.clone(), fuse: device.fuse.clone(), before_changes };
        let settings = Settings { keep_both: device.keep_both, ..Settings::default() };
        Reconciler::new(Arc::new(vault), self.state.clone(), settings)
    }

    async fn round(&self, allows_deletions: bool) -> Outcome<Round> {
        let mode = if self.world.devices[self.index].only_pulls { Mode::PullOnly } else { Mode::TwoWay };
        self.round_in(mode, allows_deletions).await
    }

    async fn round_in(&self, mode: Mode, allows_deletions: bool) -> Outcome<Round> {
        let (reconciler, device) = (self.reconciler(), &self.world.devices[self.index]);
        let (now_ms, random) = (device.files.lock().now_ms(), self.world.random.lock().u128(..));
        let options = RoundOptions {
            mode,
            knows_its_files: !device.has_lost_store.load(Ordering::Relaxed),
            is_deletion_allowed: Arc::new(move |_| allows_deletions),
            ..RoundOptions::new(now_ms, random)
        };
        let access = if mode == Mode::TwoWay { Access::Write } else { Access::Read };
        Ok(reconciler.round(self.peer().connect(access, now_ms).await?, options))
    }
}

struct Replication<'a>(&'a Round);

#[async_trait]
impl gc::ports::Remote for Replication<'_> {
    async fn replicate(&self, direction: Direction) -> Result<(), BoxError> {
        match direction {
            Direction::Both => drop(self.0.run(Scope::Everything).await?),
            Direction::Pull => self.0.pull().await?,
            Direction::Push => {}
        }
        Ok(())
    }

    async fn milestone(&self) -> Result<Option<Milestone>, BoxError> {
        Ok(Survey::read(&*self.0.session().remote).await?.milestone)
    }

    /// The simulated server compacts at moments of its own.
    async fn compact(&self) -> Result<(), BoxError> {
        Err("not asked for".into())
    }

    async fn is_compacting(&self) -> Result<bool, BoxError> {
        Ok(false)
    }
}
