//! Looking at documents from all three sides: the revision tree, the disk and the ledger.

use std::sync::Arc;

use codec::{Codec, content_kind};
use datastructure::{ContentKind, DocId, Entry, Family, Metadata, Namespace, Rev, RevTree, VaultPath};
use futures_util::stream::{self, BoxStream, StreamExt};
use replicator::ports::Replica;
use replicator::task::blocking;

use super::scan::{Work, id_for};
use crate::model::*;
use crate::ports::{Ledger, Vault};

/// Documents are observed in batches, on a thread each. Their trees are held in memory meanwhile.
const BATCH_DOCUMENTS: usize = 500;
const BATCHES_AT_ONCE: usize = 3;

/// A document that has been looked at. Its step is [`Step::Blocked`] if there is no subject to decide on.
pub(super) struct Observed {
    pub planned: Planned,
    pub subject: Option<Subject>,
}

/// It only reads, and never asks the server.
#[derive(Clone)]
pub(crate) struct Observer {
    pub vault: Arc<dyn Vault>,
    pub ledger: Arc<dyn Ledger>,
    pub replica: Arc<dyn Replica>,
    pub codec: Arc<Codec>,
    pub settings: Settings,
    pub options: Arc<RoundOptions>,
}

impl Observer {
    pub(super) fn observe_all(&self, work: Work) -> BoxStream<'_, Result<Vec<Observed>>> {
        let mut work = work.into_iter();
        let batches = std::iter::from_fn(move || {
            let (this, batch): (_, Vec<_>) = (self.clone(), work.by_ref().take(BATCH_DOCUMENTS).collect());
            let is_empty = batch.is_empty();
            let observe =
                move || batch.iter().filter_map(|(id, paths)| this.observe(id, paths).transpose()).collect();
            (!is_empty).then(|| blocking(observe))
        });
        stream::iter(batches).buffered(BATCHES_AT_ONCE).boxed()
    }

    /// `None` for a document that does not stand for a file.
    pub(super) fn observe(&self, id: &DocId, seen_at: &[VaultPath]) -> Result<Option<Observed>> {
        let is_a_file = matches!(id.family(), Family::Metadata(Namespace::Vault | Namespace::Hidden));
        if !is_a_file && seen_at.is_empty() {
            return Ok(None);
        }
        let (tree, stored) = (self.replica.tree(id)?, self.ledger.record(id)?);
        let (synced, subject) = (recorded(&stored, &tree), Subject::of(tree));

        let remote_path = subject.present().next().map(|version| version.file.bare_path());
        let local_path = seen_at.first().or(synced.as_ref().map(|synced| &synced.path));
        let label = local_path.map(VaultPath::as_str).or(remote_path).unwrap_or(id.as_str()).to_owned();
        let mut problems = Vec::new();
        let subject = match self.check_remote(id, &subject, local_path.is_some())? {
            _ if !is_a_file => Err(Cause::BadPath("the database reserves this name".to_owned())),
            Err(cause) => Err(cause),
            Ok(remote_paths) => {
                let known = synced
                    .iter()
                    .chain(stored.intent.as_ref().and_then(Intent::written))
                    .map(|synced| &synced.path);
                let paths: Vec<_> = known.chain(seen_at).chain(&remote_paths).collect();
                self.find_file(&paths, &mut problems).and_then(|file| {
                    self.read_file(Subject { synced: synced.clone(), ..subject }, &stored, file)
                })
            }
        };
        let (step, synced, subject) = match subject {
            Ok(mut subject) => {
                subject.base = self.base(id, &subject)?;
                (Step::InSync(None), subject.synced.clone(), Some(subject))
            }
            Err(cause) => (Step::Blocked(cause), synced, None),
        };
        Ok(Some(Observed { planned: Planned { id: id.clone(), label, step, synced, problems }, subject }))
    }

    /// The paths of the present versions, if each is safe to write and belongs to this document.
    fn check_remote(&self, id: &DocId, subject: &Subject, is_local: bool) -> Attempt<Vec<VaultPath>> {
        for leaf in subject.tree.live_leaves() {
            let reason = match &leaf.body {
                Some(Entry::Unreadable(reason)) => reason,
                _ if is_local && leaf.file().is_none() => "it is not a file's metadata",
                _ => continue,
            };
            return Ok(Err(Cause::Undecodable(reason.to_owned())));
        }
        let (codec, mut paths) = (&*self.codec, Vec::new());
        for Version { file, .. } in subject.present() {
            let path = match file.vault_path() {
                Ok(path) => path,
                Err(error) => return Ok(Err(Cause::BadPath(error.to_string()))),
            };
            let cause = if let Some(cause) = self.vault.exclusion(&path) {
                cause
            } else if file.namespace() != path.namespace() {
                Cause::LeftOut("it is stored as the wrong one of hidden and ordinary".to_owned())
            } else if !codec.can_derive_ids() || id_for(codec, &*self.replica, &*self.ledger, &path)? == *id {
                paths.push(path);
                continue;
            } else if codec.is_addressed(id, &file.path) {
                Cause::NameClash("another document".to_owned())
            } else {
                Cause::Misaddressed
            };
            return Ok(Err(cause));
        }
        Ok(Ok(paths))
    }

    /// The first of `paths` at which there is a file. Any further file is reported as a name clash.
    fn find_file(&self, paths: &[&VaultPath], problems: &mut Vec<Problem>) -> Result<Option<Seen>, Cause> {
        let mut files: Vec<Seen> = Vec::new();
        for (index, &path) in paths.iter().enumerate().filter(|(at, path)| !paths[..*at].contains(path)) {
            if let Some(cause) = self.vault.exclusion(path).filter(|_| index == 0) {
                return Err(cause);
            }
            if (self.options.being_written)(path) {
                return Err(Cause::Changing);
            }
            let Some(found) = self.vault.probe(path)? else { continue };
            // A file system that ignores case finds one file under both spellings.
            if !files.iter().any(|other| other.found.stat == found.stat) {
                files.push(Seen { path: path.clone(), found, digest: None, key: None, same_as: None });
            }
        }
        let mut files = files.into_iter();
        let first = files.next();
        if let Some(Seen { path, .. }) = &first {
            problems.extend(files.map(|twin| Cause::NameClash(path.to_string()).at(twin.path)));
        }
        Ok(first)
    }

    fn read_file(&self, mut subject: Subject, stored: &Record, file: Option<Seen>) -> Result<Subject, Cause> {
        let Some(mut seen @ Seen { found, .. }) = file else {
            // A file that vanished while it was left out of the sync does not count as deleted.
            subject.synced.take_if(|old| stored.left_out || self.settings.check_size(old.size).is_err());
            return Ok(subject);
        };
        if let Some(synced) = subject.synced.as_ref().filter(|synced| synced.stat == Some(found.stat)) {
            seen.digest = Some(synced.digest);
        } else if found.is_recent
            && found.stat.size == 0
            && subject.synced.as_ref().is_some_and(|synced| synced.size > 0)
        {
            // An editor that saves by truncating may be about to write.
            return Err(Cause::Changing);
        } else {
            // What could not be uploaded can still be replaced. A file that was always too large is left out.
            let is_replaceable = (self.options.server_wins)(seen.path.as_str());
            let synced_size = subject.synced.as_ref().filter(|_| is_replaceable).map(|synced| synced.size);
            self.settings.check_size(found.stat.size.min(synced_size.unwrap_or(u64::MAX)))?;
            if !subject.tree.nodes().is_empty()
                || subject.synced.is_some()
                || content_kind(seen.path.as_str()) == ContentKind::Text
            {
                let (digest, key) = match self.fingerprint(&seen) {
                    Err(Cause::NotUtf8) if is_replaceable => {
                        (self.vault.digest(&seen.path).map_err(Cause::unreadable)?, None)
                    }
                    other => other.map(|(digest, key)| (digest, Some(key)))?,
                };
                let same = subject.present().find(|version| Some(ContentKey::of(&version.file)) == key);
                seen.key = key;
                (seen.digest, seen.same_as) = (Some(digest), same.map(|version| version.rev().clone()));
            }
        }
        let written = stored.intent.as_ref().and_then(Intent::written);
        let was_written = |intended: &&Synced| {
            seen.has_bytes_of(intended)
                && seen.path == intended.path
                && subject.tree.get(&intended.rev).is_some()
        };
        subject.synced = written.filter(was_written).cloned().or(subject.synced);
        let is_this_file =
            |written: &&Synced| subject.synced.is_none() && written.identity == Some(found.identity);
        subject.perhaps_written = written.filter(is_this_file).cloned();
        subject.disk = Some(seen);
        Ok(subject)
    }

    /// Reads a file as an upload would, so that what cannot be uploaded is known beforehand.
    fn fingerprint(&self, seen @ Seen { path, found, .. }: &Seen) -> Result<(Digest, ContentKey), Cause> {
        let mut reader = Digesting::new(self.vault.open(path).map_err(Cause::unreadable)?);
        let pieces = self.codec.split(path.as_str(), found.stat.size, &mut reader);
        let children = pieces.map(|piece| piece.map(|piece| piece.id)).collect::<Result<_, _>>();
        self.vault.ensure_unchanged(seen, &self.options)?;
        let (kind, size) = (content_kind(path.as_str()), found.stat.size);
        let file = Metadata { kind, size, children: children?, ..Metadata::default() };
        Ok((reader.digest(), ContentKey::of(&file)))
    }

    fn base(&self, id: &DocId, subject: &Subject) -> Result<Option<Arc<Metadata>>> {
        let Some(synced) = subject.synced.as_ref().filter(|synced| synced.digest != Digest::Unknown) else {
            return Ok(None);
        };
        match subject.live.iter().find(|leaf| *leaf.rev() == synced.rev) {
            Some(leaf) => Ok(Some(leaf.file.clone())),
            None => stored_file(&*self.replica, id, &synced.rev),
        }
    }
}

/// What a file is in step with, given which of its recorded revisions are really in the tree. An interrupted upload
/// may have failed, and a fetch may have replaced the tree.
pub(super) fn recorded(stored: &Record, tree: &RevTree<Entry>) -> Option<Synced> {
    let is_known = |rev: &Rev| tree.get(rev).is_some();
    match &stored.intent {
        Some(Intent::Upload(uploaded)) if is_known(&uploaded.rev) => Some(uploaded.clone()),
        Some(Intent::Delete(rev)) if is_known(rev) => None,
        _ => stored.synced.clone().filter(|synced| is_known(&synced.rev) || tree.is_forgotten(&synced.rev)),
    }
}
