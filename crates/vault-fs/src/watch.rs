//! Turning file system events into the paths that have stopped changing.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use datastructure::{ContentKind, VaultPath};
use notify::event::{AccessKind, AccessMode, CreateKind, ModifyKind, RenameMode};
use notify::{Config, Event, EventKind, RecommendedWatcher, RecursiveMode, Watcher as _};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::{STATE_DIR, platform};

/// The wait after a writer has closed a file or renamed one into place. Some editors open it again at once.
const AFTER_CLOSE: Duration = Duration::from_millis(10);
/// The wait after a write with no close, as by a program that keeps its file open.
const AFTER_WRITE: Duration = Duration::from_millis(if platform::REPORTS_CLOSE { 10_000 } else { 1_000 });
/// A text file that is written without pause, such as a log, is due this long after its first unsent write.
const LONGEST_WAIT: Duration = Duration::from_secs(5);
/// Once such a file is due, it may be read for this long although writes go on.
const READING_TIME: Duration = Duration::from_secs(2);
/// The wait after the last removal. An editor may put the file back, and a mass deletion should be seen whole.
const AFTER_REMOVAL: Duration = Duration::from_millis(500);
/// Files may appear in a new or renamed folder before it is watched.
const AFTER_NEW_FOLDER: Duration = Duration::from_millis(200);
/// Beyond this many paths, a scan of the whole vault is cheaper.
const MOST_PATHS: usize = 2_000;
/// How often the watch is renewed, since it can end silently: notify gives up on a new tree when part of it vanishes,
/// and on Windows on any error.
const RENEWAL: Duration = Duration::from_secs(240);
/// An overflow this soon after setting up a watch comes from the setup itself, so renewing would only repeat it.
const OWN_OVERFLOW: Duration = Duration::from_secs(1);

/// Watches a vault for as long as it lives.
pub struct Watcher {
    shared: Arc<Shared>,
    events: Mutex<RecommendedWatcher>,
}

/// What is ready to be synced.
#[derive(Debug)]
pub enum Due {
    /// These files and folders.
    Paths(Vec<VaultPath>),
    /// Events were lost, or the rules have changed.
    Everything,
    /// The file of this name in the state folder has changed.
    State(String),
}

struct Shared {
    root: PathBuf,
    /// Names whose change alters the rules.
    ignore_files: Vec<String>,
    pending: Mutex<Pending>,
    changed: Notify,
}

#[derive(Default)]
struct Pending {
    paths: HashMap<VaultPath, Wait>,
    /// The text files that became due while still being written, and when.
    restless: HashMap<VaultPath, Instant>,
    removals_due: Option<Instant>,
    everything: bool,
    state: Vec<String>,
    /// When the watch was set up, unless events have been lost since. One of them may have announced a folder.
    sound_since: Option<Instant>,
}

#[derive(Clone, Copy)]
enum Wait {
    Until(Instant),
    /// For a text file: until its writes have stopped, but no longer than the deadline.
    Text {
        rested: Instant,
        deadline: Instant,
    },
    /// Until removals have stopped.
    Removed,
}

impl Watcher {
    /// Starts watching. `ignore_files` are the names of the plug-in's ignore files.
    pub fn new(root: &Path, ignore_files: Vec<String>) -> io::Result<Self> {
        let root = root.canonicalize()?;
        let shared =
            Arc::new(Shared { root, ignore_files, pending: Mutex::default(), changed: Notify::new() });
        Ok(Self { events: Mutex::new(shared.subscribe()?), shared })
    }

    /// Watches afresh if some folder may have gone unwatched. Call it before each scan of the whole vault.
    pub fn renew(&self) -> io::Result<()> {
        let is_sound = self.shared.pending.lock().sound_since.is_some_and(|since| since.elapsed() < RENEWAL);
        if !is_sound {
            let mut events = self.events.lock();
            // The system may have no room for both watches. The scan covers the gap.
            let _ = events.unwatch(&self.shared.root);
            *events = self.shared.subscribe()?;
        }
        Ok(())
    }

    /// Whether a path, or a folder above it, is still changing.
    pub fn is_busy(&self, path: &VaultPath) -> bool {
        let (pending, now) = (self.shared.pending.lock(), Instant::now());
        if pending.restless.get(path).is_some_and(|since| now < *since + READING_TIME) {
            return false;
        }
        let waits = path.folders().chain([path.as_str()]).filter_map(|path| pending.paths.get(path));
        waits.into_iter().any(|wait| pending.due(*wait) > Some(now))
    }

    /// Waits until something is ready to be synced. Dropping the future loses nothing.
    pub async fn next(&self) -> Due {
        loop {
            let soonest = {
                let (mut pending, now) = (self.shared.pending.lock(), Instant::now());
                if let Some(due) = pending.take_due(now) {
                    return due;
                }
                pending.paths.values().filter_map(|wait| pending.due(*wait)).min()
            };
            let changed = self.shared.changed.notified();
            match soonest {
                Some(soonest) => drop(tokio::time::timeout_at(soonest, changed).await),
                None => changed.await,
            }
            // This groups a burst of events, since each pass walks every pending path.
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }
}

impl Pending {
    fn due(&self, wait: Wait) -> Option<Instant> {
        match wait {
            Wait::Until(instant) => Some(instant),
            Wait::Text { rested, deadline } => Some(rested.min(deadline)),
            Wait::Removed => self.removals_due,
        }
    }

    fn take_due(&mut self, now: Instant) -> Option<Due> {
        if let Some(name) = self.state.pop() {
            return Some(Due::State(name));
        }
        let ready: Vec<_> = self
            .paths
            .iter()
            .filter(|(_, wait)| self.due(**wait) <= Some(now))
            .map(|(path, _)| path.clone())
            .collect();
        self.restless.retain(|_, since| now < *since + READING_TIME);
        for path in &ready {
            if matches!(self.paths.remove(path), Some(Wait::Text { rested, .. }) if rested > now) {
                self.restless.insert(path.clone(), now);
            }
        }
        if std::mem::take(&mut self.everything) || ready.len() > MOST_PATHS {
            return Some(Due::Everything);
        }
        (!ready.is_empty()).then_some(Due::Paths(ready))
    }
}

impl Shared {
    fn subscribe(self: &Arc<Self>) -> io::Result<RecommendedWatcher> {
        let explain = |error: notify::Error| match error.kind {
            notify::ErrorKind::MaxFilesWatch => {
                io::Error::other("the system allows no more watches; raise fs.inotify.max_user_watches")
            }
            _ => io::Error::other(error),
        };
        let (listener, config) = (self.clone(), Config::default().with_follow_symlinks(false));
        let mut events =
            RecommendedWatcher::new(move |event| listener.note(event), config).map_err(explain)?;
        events.watch(&self.root, RecursiveMode::Recursive).map_err(explain)?;
        self.pending.lock().sound_since = Some(Instant::now());
        Ok(events)
    }

    fn note(&self, event: notify::Result<Event>) {
        match event {
            Ok(event) if !event.need_rescan() => {
                event.paths.iter().for_each(|path| self.note_path(event.kind, path))
            }
            loss => {
                let mut pending = self.pending.lock();
                pending.sound_since.take_if(|since| loss.is_err() || since.elapsed() >= OWN_OVERFLOW);
                pending.everything = true;
                self.changed.notify_one();
            }
        }
    }

    fn note_path(&self, kind: EventKind, absolute: &Path) {
        let pause = match kind {
            EventKind::Access(AccessKind::Close(AccessMode::Write)) => Some(AFTER_CLOSE),
            // Each half of a rename is also reported by itself.
            EventKind::Access(_) | EventKind::Modify(ModifyKind::Name(RenameMode::Both)) => return,
            // Exchanging two names, as we do to replace a file, reports the old file's departure last.
            EventKind::Modify(ModifyKind::Name(RenameMode::From)) if absolute.is_file() => Some(AFTER_CLOSE),
            EventKind::Remove(_) | EventKind::Modify(ModifyKind::Name(RenameMode::From)) => None,
            // macOS does not say which half it is.
            EventKind::Modify(ModifyKind::Name(RenameMode::Any)) if !absolute.exists() => None,
            EventKind::Modify(ModifyKind::Name(RenameMode::To)) if absolute.is_dir() => {
                Some(AFTER_NEW_FOLDER)
            }
            EventKind::Modify(ModifyKind::Name(RenameMode::To) | ModifyKind::Metadata(_)) => {
                Some(AFTER_CLOSE)
            }
            EventKind::Create(CreateKind::Folder) => Some(AFTER_NEW_FOLDER),
            _ => Some(AFTER_WRITE),
        };
        let relative = absolute.strip_prefix(&self.root).unwrap_or(absolute).to_string_lossy();
        let relative = relative.replace(std::path::MAIN_SEPARATOR, "/");
        let has_settled = pause.is_none_or(|pause| pause == AFTER_CLOSE || !platform::REPORTS_CLOSE);
        let name = relative.rsplit('/').next().unwrap_or_default();

        let (mut pending, now) = (self.pending.lock(), Instant::now());
        match relative.strip_prefix(STATE_DIR).and_then(|rest| rest.strip_prefix('/')) {
            Some("ignore") if has_settled => pending.everything = true,
            Some(file) if has_settled && !file.contains('/') => pending.state.push(file.to_owned()),
            Some(_) => return,
            None if relative.split('/').any(|segment| segment == ".git") => return,
            None => {
                let is_a_rule = relative == ".gitignore" || self.ignore_files.iter().any(|file| file == name);
                let Ok(path) = VaultPath::new(&relative) else {
                    pending.everything |= has_settled;
                    return self.changed.notify_one();
                };
                pending.everything |= is_a_rule && has_settled;
                match pause {
                    // A change of permissions or times says nothing of whether a writer has finished.
                    Some(_)
                        if matches!(kind, EventKind::Modify(ModifyKind::Metadata(_)))
                            && pending.paths.contains_key(&path) => {}
                    Some(pause) if codec::content_kind(path.as_str()) == ContentKind::Text => {
                        let deadline = match pending.paths.get(&path) {
                            Some(Wait::Text { deadline, .. }) => *deadline,
                            _ => now + LONGEST_WAIT,
                        };
                        pending.paths.insert(path, Wait::Text { rested: now + pause, deadline });
                    }
                    Some(pause) => drop(pending.paths.insert(path, Wait::Until(now + pause))),
                    None => {
                        pending.removals_due = Some(now + AFTER_REMOVAL);
                        pending.paths.insert(path, Wait::Removed);
                    }
                }
            }
        }
        self.changed.notify_one();
    }
}
