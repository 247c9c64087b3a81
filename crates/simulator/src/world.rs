//! The script of a run.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use fastrand::Rng;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use livesync::{Chunks, Client, Config, Conflicts, FetchRequest, Scope, quiet};
use parking_lot::Mutex;
use tempfile::TempDir;

use crate::bucket::Storage;
use crate::command::{Command, describe};
use crate::device::{Device, Outcome, Process};
use crate::faults::{Disk, Fault, Fuse};
use crate::outline::Outlines;
use crate::room::Presence;
use crate::server::{Server, format};
use crate::user::Users;
use crate::vault::Files;

const STEPS: usize = 80;
const YEAR: i64 = 365 * 24 * 60 * 60;

/// What the devices sync through.
#[derive(Clone, Copy, PartialEq)]
pub enum Remote {
    Server,
    Bucket,
    Peers,
}

pub struct World {
    pub remote: Remote,
    /// Among peers, who is online during the storm's present command. In the calm, all are.
    online: Mutex<Option<Vec<Presence>>>,
    pub server: Mutex<Server>,
    /// Takes the server's place, if it is there.
    pub storage: Option<Arc<Storage>>,
    pub devices: Vec<Device>,
    /// Stands in for every vault's folder, in which a client looks for the pause file and the trash.
    pub scratch: TempDir,
    pub users: Mutex<Users>,
    pub outlines: Mutex<Outlines>,
    /// Whether the server compacts, and devices collect garbage.
    pub forgets: bool,
    /// Whether the records of deletions, which also say where a file was moved, have been collected.
    pub has_expired_deletions: AtomicBool,
    /// How many of ten edits are made in the task lists.
    tenths_in_lists: u32,
    pub random: Mutex<Rng>,
    /// While it is set, things go wrong and people interfere.
    is_stormy: AtomicBool,
    trace: Mutex<Vec<String>>,
    /// Errors that no injected fault explains.
    pub surprises: Mutex<Vec<String>>,
}

impl World {
    pub fn new(seed: u64, scratch: TempDir, remote: Remote) -> Arc<Self> {
        let mut random = Rng::with_seed(seed);
        let count = random.usize(3..=4);
        let devices = (0..count).map(|index| {
            let (fuse, mut files) = (Arc::new(Fuse::default()), Files::default());
            files.skew = [0, 0, -3_600, YEAR][random.usize(..4)];
            let (disk, files) = (Arc::new(Disk::new(fuse.clone())), Arc::new(files.into()));
            let config = Config {
                node_id: format!("node{index}"),
                chunks: if random.u32(..4) == 0 { Chunks::All } else { Chunks::OnDemand },
                conflicts: if random.u32(..10) == 0 { Conflicts::KeepBoth } else { Conflicts::Report },
                pull_only: index == 3 && random.bool(),
                ..Config::default()
            };
            let (is_busy, is_resolving, has_lost_store, must_fetch) = Default::default();
            Device { files, fuse, disk, config, is_busy, is_resolving, has_lost_store, must_fetch }
        });
        let devices = devices.collect();
        let (users, outlines, is_stormy, trace, surprises) = Default::default();
        let (forgets, tenths_in_lists, random) =
            (random.bool() && remote == Remote::Server, random.u32(1..=10), random.into());
        Arc::new(Self {
            server: Server::new(format!("passphrase {seed}")).into(),
            storage: (remote == Remote::Bucket).then(Arc::default),
            remote,
            online: Mutex::default(),
            devices,
            scratch,
            users,
            outlines,
            forgets,
            has_expired_deletions: false.into(),
            tenths_in_lists,
            random,
            is_stormy,
            trace,
            surprises,
        })
    }

    pub async fn play(self: &Arc<Self>) -> Outcome<()> {
        self.outlines.lock().create(&mut self.devices[0].files.lock(), &mut self.random.lock());
        let format = if self.storage.is_some() { Default::default() } else { format() };
        Process::start(self, 0)?.client.initialise(&format, &quiet()).await?;
        for index in 1..self.devices.len() {
            Process::start(self, index)?.call(FetchRequest::default()).await?;
        }
        self.is_stormy.store(true, Ordering::Relaxed);
        let mut cut_off = None;
        for _ in 0..STEPS {
            let index = self.below(self.devices.len());
            if self.below(4) > 0 {
                self.pass_time();
            }
            match self.below(40) {
                0 => cut_off = (self.below(3) > 0).then_some(index),
                1 if self.forgets => {
                    self.note("the server compacts".to_owned());
                    self.server.lock().compact();
                }
                2..=19 => self.edit(index),
                _ if self.remote == Remote::Peers => self.command_among_peers(index, cut_off).await,
                _ if cut_off == Some(index) => self.edit(index),
                _ => self.command(index, false).await,
            }
        }
        self.is_stormy.store(false, Ordering::Relaxed);
        self.judge().await
    }

    /// In the middle of one device's write to the server, its user or another device may act.
    pub fn interlude(self: &Arc<Self>, writer: usize) -> BoxFuture<'_, ()> {
        async move {
            let other = self.below(self.devices.len());
            match self.below(8) {
                _ if !self.is_stormy.load(Ordering::Relaxed) || self.devices[writer].fuse.has_crashed() => {}
                0 => self.edit(writer),
                1 | 2 if !self.devices[other].is_busy.load(Ordering::Relaxed) => {
                    self.command(other, false).await
                }
                _ => {}
            }
        }
        .boxed()
    }

    /// Just before a device changes its files, its user may too.
    pub fn strike(&self, index: usize) {
        if self.is_stormy.load(Ordering::Relaxed) && self.below(4) == 0 {
            self.pass_time();
            self.edit(index);
        }
    }

    pub fn pass_time(&self) {
        self.devices.iter().for_each(|device| device.files.lock().tick += 1);
    }

    pub fn note(&self, event: String) {
        self.trace.lock().push(event);
    }

    pub fn take_trace(&self) -> Vec<String> {
        std::mem::take(&mut self.trace.lock())
    }

    pub fn below(&self, bound: usize) -> usize {
        self.random.lock().usize(..bound)
    }

    fn edit(&self, index: usize) {
        // Without a store, an edit that undoes another could not be told from a stale copy.
        let Device { config, has_lost_store, is_resolving, .. } = &self.devices[index];
        if config.pull_only || has_lost_store.load(Ordering::Relaxed) || is_resolving.load(Ordering::Relaxed)
        {
            return;
        }
        let (files, random) = (&mut self.devices[index].files.lock(), &mut self.random.lock());
        let action = match random.u32(..10) < self.tenths_in_lists {
            true => self.outlines.lock().act(index, files, random),
            false => self.users.lock().act(files, random),
        };
        self.note(format!("user {index} {action}"));
    }

    /// The peers of the device that is about to run a command.
    pub fn peers_of(&self, index: usize) -> Vec<Presence> {
        let others = (0..self.devices.len()).filter(|other| *other != index);
        let all = || others.map(|device| Presence { device, messages: u32::MAX }).collect();
        self.online.lock().clone().unwrap_or_else(all)
    }

    pub fn lets_a_peer_act(&self, index: usize) -> bool {
        self.is_stormy.load(Ordering::Relaxed)
            && !self.devices[index].must_fetch.load(Ordering::Relaxed)
            && self.below(4) == 0
    }

    pub async fn round_of_a_peer(&self, index: usize, client: &Client) {
        let is_armed = self.devices[index].fuse.is_armed();
        match client.round(Scope::Everything).await {
            Ok(report) => self.note(format!("meanwhile device {index} syncs: {}", describe(&report))),
            Err(error) if is_armed => self.note(format!("meanwhile device {index} fails: {error}")),
            Err(error) => {
                self.surprises.lock().push(format!("device {index} failed without a fault: {error:?}"))
            }
        }
    }

    async fn command_among_peers(self: &Arc<Self>, index: usize, cut_off: Option<usize>) {
        let mut online = self.peers_of(index);
        online.retain(|peer| ![Some(index), Some(peer.device)].contains(&cut_off) && self.below(4) > 0);
        let mut has_a_sound_peer = false;
        for Presence { device, messages } in &mut online {
            let device = &self.devices[*device];
            match self.below(8) {
                0 => *messages = self.below(60) as u32,
                1 => device.fuse.arm(Some(Fault { after: self.below(40) as u32, is_crash: true })),
                _ => has_a_sound_peer |= !device.must_fetch.load(Ordering::Relaxed),
            }
        }
        self.note(format!("online are {online:?}"));
        *self.online.lock() = Some(online.clone());
        self.command(index, !has_a_sound_peer).await;
        *self.online.lock() = None;
        for Presence { device, .. } in online {
            self.devices[device].fuse.arm(None);
            self.devices[device].disk.restart(&mut self.random.lock());
        }
    }

    async fn command(self: &Arc<Self>, index: usize, may_fail: bool) {
        let device = &self.devices[index];
        let command = self.choose_command(index);
        // A file that is deleted and made anew between two complete syncs counts as edited, also under a filter.
        let fault = (!matches!(command, Command::Filter) && self.below(3) == 0)
            .then(|| Fault { after: self.below(40) as u32, is_crash: self.below(3) > 0 });
        self.note(format!("device {index} starts, with fault {fault:?}"));
        device.is_busy.store(true, Ordering::Relaxed);
        device.fuse.arm(fault);
        match self.perform(index, command).await {
            Ok(done) => self.note(format!("device {index} {done}")),
            Err(error) if fault.is_some() || may_fail => self.note(format!("device {index} fails: {error}")),
            Err(error) => {
                self.surprises.lock().push(format!("device {index} failed without a fault: {error:?}"))
            }
        }
        if self.remote == Remote::Peers {
            // The paused clock moves only once the requests of a pull that failed have ended.
            tokio::time::sleep(std::time::Duration::from_millis(1)).await;
        }
        device.fuse.arm(None);
        device.disk.restart(&mut self.random.lock());
        device.is_busy.store(false, Ordering::Relaxed);
    }
}
