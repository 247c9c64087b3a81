//! Finding the documents that may need something done, as cheaply as the scope allows.

use std::collections::{BTreeMap, HashMap, HashSet};

use codec::Codec;
use datastructure::{DocId, VaultPath};
use replicator::StorageError;
use replicator::ports::Replica;

use crate::ports::{Ledger, Scan};
use crate::round::Inner;
use crate::{Action, ActionKind, Digest, Error, Problem, Reconciler, Record, live_versions};

/// Where a round looks for changes.
#[derive(Clone, Debug)]
pub enum Scope {
    /// The whole vault, and everything on the remote.
    Everything,
    /// These files and folders, as a watcher names them, and everything on the remote.
    Paths(Vec<VaultPath>),
    /// This file on both sides. Every other file stays as this device has shown it.
    Only(VaultPath),
}

/// Documents to look at, each with the paths at which it was seen.
pub(crate) type Work = BTreeMap<DocId, Vec<VaultPath>>;

impl Inner {
    /// The documents whose file is new, gone or has another `stat`. A full scan also gives what it skipped.
    pub fn gather(&self, scope: &Scope) -> Result<(Work, Option<Vec<Problem>>), Error> {
        let Reconciler { vault, ledger, .. } = &self.reconciler;
        let (codec, replica) = (&*self.session.codec, &*self.session.replica);
        let paths = match scope {
            Scope::Only(path) => {
                return Ok(([(id_for(codec, replica, &**ledger, path)?, vec![path.clone()])].into(), None));
            }
            Scope::Paths(paths) if codec.can_derive_ids() => paths,
            _ => {
                return self
                    .reconciler
                    .gather_everything(codec, replica)
                    .map(|(work, skipped)| (work, Some(skipped)));
            }
        };
        let mut work = Work::new();
        let mut vanished_folders = Vec::new();
        for path in paths {
            let files = vault.scan(Some(path))?.files;
            if self.reconciler.memory.lock().folders.contains(path.as_str()) {
                vanished_folders.push(path);
            }
            for path in files.into_iter().map(|(path, _)| path).chain([path.clone()]) {
                if vault.exclusion(&path).is_none() {
                    work.entry(id_for(codec, replica, &**ledger, &path)?).or_default().push(path);
                }
            }
        }
        if !vanished_folders.is_empty() {
            for (id, record) in ledger.records()? {
                if record.synced.is_some_and(|synced| {
                    vanished_folders.iter().any(|folder| synced.path.is_within(folder.as_str()))
                }) {
                    work.entry(id).or_default();
                }
            }
        }
        Ok((work, None))
    }
}

impl Reconciler {
    /// What differs from the last sync, judged from the disk alone. It changes nothing.
    pub fn local_changes(
        &self,
        codec: &Codec,
        replica: &dyn Replica,
    ) -> Result<(Vec<Action>, Vec<Problem>), Error> {
        let (work, skipped) = self.gather_everything(codec, replica)?;
        let mut actions = Vec::new();
        for (id, paths) in work {
            let Record { synced, left_out, .. } = self.ledger.record(&id)?;
            let digest = |path: &VaultPath| self.vault.open(path).and_then(Digest::of).ok();
            let is_changed = |path: &&VaultPath| {
                synced
                    .as_ref()
                    .is_none_or(|synced| synced.path != **path || digest(path) != Some(synced.digest))
            };
            actions.extend(
                paths
                    .iter()
                    .filter(is_changed)
                    .map(|path| Action { path: path.clone(), kind: ActionKind::Upload }),
            );
            let is_gone = |path: &VaultPath| {
                self.vault.exclusion(path).is_none() && matches!(self.vault.probe(path), Ok(None))
            };
            let gone = synced
                .map(|synced| synced.path)
                .filter(|path| paths.is_empty() && !left_out && is_gone(path));
            actions.extend(gone.map(|path| Action { path, kind: ActionKind::DeleteRemote }));
        }
        actions.sort_by(|one, other| one.path.cmp(&other.path));
        Ok((actions, skipped))
    }

    /// Whether a path that a watcher names is worth a round. The echo of this device's own write is not.
    pub fn may_have_changed(
        &self,
        codec: &Codec,
        replica: &dyn Replica,
        path: &VaultPath,
    ) -> Result<bool, Error> {
        let id = self.id_for(codec, replica, path)?;
        let synced = self.ledger.record(&id)?.synced;
        if self.ledger.is_pending(&id)? || self.memory.lock().folders.contains(path.as_str()) {
            return Ok(true);
        }
        let Scan { files, skipped } = self.vault.scan(Some(path))?;
        Ok(match (&files[..], synced) {
            ([], None) => !skipped.is_empty(),
            ([(found, stat)], Some(synced)) if *found == synced.path && stat.size == synced.size => {
                synced.stat != Some(*stat)
                    && self.vault.open(path).and_then(Digest::of).ok() != Some(synced.digest)
            }
            _ => true,
        })
    }

    /// The document that a path belongs to.
    pub fn id_for(
        &self,
        codec: &Codec,
        replica: &dyn Replica,
        path: &VaultPath,
    ) -> Result<DocId, StorageError> {
        id_for(codec, replica, &*self.ledger, path)
    }

    fn gather_everything(&self, codec: &Codec, replica: &dyn Replica) -> Result<(Work, Vec<Problem>), Error> {
        self.ensure_mounted()?;
        let (scan, records) = std::thread::scope(|threads| {
            let scan = threads.spawn(|| self.vault.scan(None));
            let records = self.ledger.records();
            (scan.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), records)
        });
        let (Scan { files, skipped }, records) = (scan?, records?);
        let folders: HashSet<&str> = files.iter().flat_map(|(path, _)| path.folders()).collect();
        self.memory.lock().folders = folders.into_iter().map(Box::from).collect();

        let mut unclaimed: HashMap<_, _> = files.into_iter().collect();
        let mut work = Work::new();
        for (id, Record { synced, intent, left_out, .. }) in records {
            let found = synced.as_ref().and_then(|synced| unclaimed.remove_entry(&synced.path));
            let is_unchanged = found
                .as_ref()
                .is_some_and(|(_, stat)| synced.is_some_and(|synced| synced.stat == Some(*stat)));
            if !is_unchanged || intent.is_some() || left_out {
                work.insert(id, found.map(|(path, _)| path).into_iter().collect());
            }
        }
        // Without the id key a new file has no id. Its document, if there is one, finds the file by its path.
        for path in unclaimed.into_keys().filter(|_| codec.can_derive_ids()) {
            work.entry(self.id_for(codec, replica, &path)?).or_default().push(path);
        }
        Ok((work, skipped))
    }
}

/// One name can have several ids, since peers normalise differently. An id that is in use keeps its file.
fn id_for(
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
