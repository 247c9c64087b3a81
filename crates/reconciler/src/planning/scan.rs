//! Finding the documents that may need a step, as cheaply as the scope allows.

use std::collections::{BTreeMap, HashMap, HashSet};

use codec::Codec;
use datastructure::{DocId, VaultPath};
use replicator::StorageError;
use replicator::ports::Replica;

use crate::model::*;
use crate::ports::{Ledger, Scan, Vault};
use crate::state::{KnownFolders, Outcomes};

/// Documents to look at, each with the paths at which it was seen.
pub(crate) type Work = BTreeMap<DocId, Vec<VaultPath>>;

/// Compares the disk with the ledger. It needs no connection, and changes neither of them.
pub struct Scanner<'a> {
    pub(crate) vault: &'a (dyn Vault + 'static),
    pub(crate) ledger: &'a dyn Ledger,
    pub(crate) codec: &'a Codec,
    pub(crate) replica: &'a dyn Replica,
    pub(crate) folders: &'a KnownFolders,
}

impl Scanner<'_> {
    /// The documents whose file is new, gone or has another `stat`. A full scan also returns what it skipped.
    pub(crate) fn scan(&self, scope: &Scope) -> Result<(Work, Option<Vec<Problem>>)> {
        let paths = match scope {
            Scope::Only(path) => return Ok(([(self.id_for(path)?, vec![path.clone()])].into(), None)),
            Scope::Paths(paths) if self.codec.can_derive_ids() => paths,
            _ => return self.scan_everything().map(|(work, skipped)| (work, Some(skipped))),
        };
        let mut work = Work::new();
        for path in paths {
            for path in
                self.vault.scan(Some(path))?.files.into_iter().map(|(path, _)| path).chain([path.clone()])
            {
                if self.vault.exclusion(&path).is_none() {
                    work.entry(self.id_for(&path)?).or_default().push(path);
                }
            }
        }
        // Only the ledger knows which files a folder had before it vanished.
        let folders: Vec<_> = paths.iter().filter(|path| self.folders.contains(path)).collect();
        if !folders.is_empty() {
            let is_within =
                |synced: Synced| folders.iter().any(|folder| synced.path.is_within(folder.as_str()));
            for (id, record) in self.ledger.records()? {
                if record.synced.is_some_and(is_within) {
                    work.entry(id).or_default();
                }
            }
        }
        Ok((work, None))
    }

    /// What differs from the last sync, judged from the disk alone.
    pub fn local_changes(&self) -> Result<(Vec<Action>, Vec<Problem>)> {
        let ((work, skipped), mut actions) = (self.scan_everything()?, Vec::new());
        let is_gone = |path: &VaultPath| {
            self.vault.exclusion(path).is_none() && matches!(self.vault.probe(path), Ok(None))
        };
        for (id, paths) in work {
            let Record { synced, left_out, .. } = self.ledger.record(&id)?;
            let gone =
                synced.as_ref().filter(|synced| paths.is_empty() && !left_out && is_gone(&synced.path));
            actions
                .extend(gone.map(|gone| Action { path: gone.path.clone(), kind: ActionKind::DeleteRemote }));
            let is_changed =
                |path: &VaultPath| synced.as_ref().is_none_or(|synced| self.differs(path, synced));
            let changed = paths.into_iter().filter(is_changed);
            actions.extend(changed.map(|path| Action { path, kind: ActionKind::Upload }));
        }
        actions.sort_by(|one, other| one.path.cmp(&other.path));
        Ok((actions, skipped))
    }

    /// Whether a path that a watcher names is worth a round. The event for this device's own write is not.
    pub fn may_have_changed(&self, path: &VaultPath) -> Result<bool> {
        let id = self.id_for(path)?;
        let synced = self.ledger.record(&id)?.synced;
        if self.ledger.is_pending(&id)? || self.folders.contains(path) {
            return Ok(true);
        }
        let Scan { files, skipped } = self.vault.scan(Some(path))?;
        Ok(match (&files[..], synced) {
            ([], None) => !skipped.is_empty(),
            ([(found, stat)], Some(synced)) if *found == synced.path && stat.size == synced.size => {
                synced.stat != Some(*stat) && self.differs(found, &synced)
            }
            _ => true,
        })
    }

    /// The document that a path belongs to.
    pub fn id_for(&self, path: &VaultPath) -> Result<DocId, StorageError> {
        id_for(self.codec, self.replica, self.ledger, path)
    }

    /// Whether the file at `path` has another name or other bytes than were synced.
    fn differs(&self, path: &VaultPath, synced: &Synced) -> bool {
        *path != synced.path || self.vault.digest(path).ok() != Some(synced.digest)
    }

    fn scan_everything(&self) -> Result<(Work, Vec<Problem>)> {
        self.vault.ensure_mounted()?;
        let (scan, records) = std::thread::scope(|threads| {
            let scan = threads.spawn(|| self.vault.scan(None));
            let records = self.ledger.records();
            (scan.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), records)
        });
        let (Scan { files, skipped }, records) = (scan?, records?);
        self.folders.replace(files.iter().flat_map(|(path, _)| path.folders()).collect());

        let mut unclaimed: HashMap<_, _> = files.into_iter().collect();
        let mut work = Work::new();
        for (id, Record { synced, intent, left_out, .. }) in records {
            let found = synced.as_ref().and_then(|synced| unclaimed.remove_entry(&synced.path));
            let trusted = synced.and_then(|synced| synced.stat);
            if found.as_ref().is_none_or(|(_, stat)| trusted != Some(*stat)) || intent.is_some() || left_out {
                work.insert(id, found.map(|(path, _)| path).into_iter().collect());
            }
        }
        // Without the id key a new file has no id. Its document, if there is one, finds the file by its path.
        for path in unclaimed.into_keys().filter(|_| self.codec.can_derive_ids()) {
            work.entry(self.id_for(&path)?).or_default().push(path);
        }
        Ok((work, skipped))
    }
}

/// The document that a path belongs to. Peers normalise names differently, so an id that is in use comes first.
pub(super) fn id_for(
    codec: &Codec,
    replica: &dyn Replica,
    ledger: &dyn Ledger,
    path: &VaultPath,
) -> Result<DocId, StorageError> {
    let prefixed = path.prefixed();
    let mut candidates = codec.doc_id_candidates(&prefixed);
    if candidates.len() == 1 {
        return Ok(candidates.remove(0));
    }
    for id in &candidates {
        if ledger.record(id)?.synced.is_some_and(|synced| synced.path == *path) {
            return Ok(id.clone());
        }
    }
    for id in candidates {
        if live_versions(&replica.tree(&id)?).iter().any(|version| !version.file.deleted) {
            return Ok(id);
        }
    }
    Ok(codec.doc_id(&prefixed))
}

/// What the scans of one run have seen, to tell when that is too little of the vault to recognise a move.
pub(crate) struct Sightings {
    /// Every path at which each document's file has been seen.
    seen_at: Work,
    /// The documents that the first scan found gone, or that a watcher named. This holds only for the first plan.
    expected: HashSet<DocId>,
    /// The documents that have already caused a full scan.
    rescanned: HashSet<DocId>,
}

impl Sightings {
    pub fn new(first_scan: &Work, is_everything: bool) -> Self {
        let expected = first_scan.iter().filter(|(_, paths)| !is_everything || paths.is_empty());
        let expected = expected.map(|(id, _)| id.clone()).collect();
        Self { seen_at: Work::new(), expected, rescanned: HashSet::new() }
    }

    /// Remembers the paths in `work`, and adds to it those at which its documents were seen earlier.
    pub(super) fn merge(&mut self, work: &mut Work) {
        for (id, paths) in work {
            let known = self.seen_at.entry(id.clone()).or_default();
            known.append(paths);
            known.sort();
            paths.clone_from(known);
        }
    }

    /// Whether a file in `plan` may have been moved since the scan, or to a place that no watcher has named yet.
    pub(super) fn need_full_scan(&mut self, plan: &[Planned], outcomes: &Outcomes) -> bool {
        let mut expected = std::mem::take(&mut self.expected);
        let was_scanned =
            |planned: &Planned| self.seen_at.get(&planned.id).is_some_and(|paths| !paths.is_empty());
        // A new file that has already vanished again may be a move that is still going on.
        let vanished =
            plan.iter().filter(|planned| matches!(planned.step, Step::InSync(None)) && was_scanned(planned));
        let vanished: HashSet<_> = vanished.map(|planned| &planned.id).collect();
        if !vanished.is_empty() {
            expected.clear();
        }
        let is_surprise = |planned: &&Planned| match &planned.step {
            Step::Delete { moved_to: Some(Destination::Document(new)), .. } => vanished.contains(new),
            Step::Delete { moved_to: None, .. } => {
                !expected.contains(&planned.id) && !outcomes.has_problem(&planned.id, &Cause::DeletionHeld)
            }
            Step::Upload { .. } => planned.synced.is_none() && !was_scanned(planned),
            _ => planned.brings_a_file_back(),
        };
        let before = self.rescanned.len();
        self.rescanned.extend(plan.iter().filter(is_surprise).map(|planned| planned.id.clone()));
        self.rescanned.len() > before
    }
}
