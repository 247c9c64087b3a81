//! Looking at one document from all three sides, for the planner.

use std::sync::Arc;

use codec::{SplitError, content_kind};
use datastructure::{ContentKind, DocId, Entry, Family, Metadata, Namespace, Rev, RevTree, VaultPath};
use replicator::StorageError;

use crate::digest::Digesting;
use crate::plan::{Planned, Seen, Step, Subject};
use crate::ports::Found;
use crate::round::Inner;
use crate::{Cause, ContentKey, Digest, Intent, Problem, Record, Synced, Version};

/// A document that has been looked at. Its step is [`Step::Blocked`] if there is no subject to decide on.
pub(crate) struct Observed {
    pub planned: Planned,
    pub subject: Option<Subject>,
}

impl Inner {
    /// `None` for a document that is not ours to reflect.
    pub fn observe(&self, id: &DocId, seen_at: &[VaultPath]) -> Result<Option<Observed>, StorageError> {
        let is_a_file = matches!(id.family(), Family::Metadata(Namespace::Vault | Namespace::Hidden));
        if !is_a_file && seen_at.is_empty() {
            return Ok(None);
        }
        let (tree, stored) = (self.session.replica.tree(id)?, self.reconciler.ledger.record(id)?);
        let (synced, subject) = (recorded(&stored, &tree), Subject::of(tree));

        let remote_path = subject.present().next().map(|version| version.file.bare_path());
        let local_path = seen_at.first().or(synced.as_ref().map(|synced| &synced.path));
        let label = local_path.map(VaultPath::as_str).or(remote_path).unwrap_or(id.as_str()).to_owned();
        let mut problems = Vec::new();
        let subject = match self.check_remote(id, &subject.tree, &subject.live, local_path.is_some())? {
            _ if !is_a_file => Err(Cause::BadPath("the database reserves this name".to_owned())),
            Err(cause) => Err(cause),
            Ok(remote_paths) => {
                let known = synced.iter().chain(written(&stored)).map(|synced| &synced.path);
                let paths: Vec<_> = known.chain(seen_at).chain(&remote_paths).collect();
                self.look(&paths, &mut problems).and_then(|file| {
                    self.read_file(Subject { synced: synced.clone(), ..subject }, &stored, file)
                })
            }
        };
        let (step, synced, subject) = match subject {
            Ok(mut subject) => {
                subject.shown = self.shown(id, &subject)?;
                (Step::Rest(None), subject.synced.clone(), Some(subject))
            }
            Err(cause) => (Step::Blocked(cause), synced, None),
        };
        Ok(Some(Observed { planned: Planned { id: id.clone(), label, step, synced, problems }, subject }))
    }

    /// The paths that the present versions claim, once they are known to be safe and theirs.
    fn check_remote(
        &self,
        id: &DocId,
        tree: &RevTree<Entry>,
        live: &[Version],
        is_local: bool,
    ) -> Result<Result<Vec<VaultPath>, Cause>, StorageError> {
        for leaf in tree.live_leaves() {
            match &leaf.body {
                Some(Entry::Unreadable(cause)) => return Ok(Err(Cause::Undecodable(cause.clone()))),
                Some(Entry::File(_)) => {}
                _ if is_local => {
                    return Ok(Err(Cause::Undecodable("it is not a file's metadata".to_owned())));
                }
                _ => {}
            }
        }
        let (codec, replica) = (&*self.session.codec, &*self.session.replica);
        let mut paths = Vec::new();
        for Version { file, .. } in live.iter().filter(|version| !version.file.deleted) {
            let path = match file.vault_path() {
                Ok(path) => path,
                Err(error) => return Ok(Err(Cause::BadPath(error.to_string()))),
            };
            if let Some(cause) = self.reconciler.vault.exclusion(&path) {
                return Ok(Err(cause));
            }
            if file.namespace() != path.namespace() {
                return Ok(Err(Cause::LeftOut(
                    "it is stored as the wrong one of hidden and ordinary".to_owned(),
                )));
            }
            if codec.can_derive_ids() && self.reconciler.id_for(codec, replica, &path)? != *id {
                let cause = if codec.is_addressed(id, &file.path) {
                    Cause::NameClash("another document".to_owned())
                } else {
                    Cause::Misaddressed
                };
                return Ok(Err(cause));
            }
            paths.push(path);
        }
        Ok(Ok(paths))
    }

    /// The one file among `paths`. Of several, the first is synced only if it was synced before.
    fn look(
        &self,
        paths: &[&VaultPath],
        problems: &mut Vec<Problem>,
    ) -> Result<Option<(VaultPath, Found)>, Cause> {
        let vault = &self.reconciler.vault;
        let mut files: Vec<(VaultPath, Found)> = Vec::new();
        for (index, &path) in paths.iter().enumerate().filter(|(index, path)| !paths[..*index].contains(path))
        {
            if let Some(cause) = vault.exclusion(path).filter(|_| index == 0) {
                return Err(cause);
            }
            if (self.options.being_written)(path) {
                return Err(Cause::Changing);
            }
            let Some(found) = vault.probe(path)? else { continue };
            // A file system that ignores case finds one file under both spellings.
            if !files.iter().any(|(_, other)| other.stat == found.stat) {
                files.push((path.clone(), found));
            }
        }
        let mut files = files.into_iter();
        let first = files.next();
        if let Some((kept, _)) = &first {
            problems.extend(files.map(|(twin, _)| Cause::NameClash(kept.to_string()).at(twin)));
        }
        Ok(first)
    }

    fn read_file(
        &self,
        mut subject: Subject,
        stored: &Record,
        file: Option<(VaultPath, Found)>,
    ) -> Result<Subject, Cause> {
        let Some((path, found)) = file else {
            // A file counts as deleted only if it vanished while it was being synced.
            subject.synced.take_if(|synced| {
                stored.left_out || self.reconciler.settings.check_size(synced.size).is_err()
            });
            return Ok(subject);
        };
        let mut seen = Seen { path, found, digest: None, key: None, same_as: None };

        let vouching = subject.synced.as_ref().filter(|synced| synced.stat == Some(found.stat));
        if let Some(synced) = vouching {
            seen.digest = Some(synced.digest);
        } else if found.is_recent
            && found.stat.size == 0
            && subject.synced.as_ref().is_some_and(|synced| synced.size > 0)
        {
            // An editor that saves by truncating may be about to write.
            return Err(Cause::Changing);
        } else {
            self.reconciler.settings.check_size(found.stat.size)?;
            if !subject.tree.nodes().is_empty()
                || subject.synced.is_some()
                || content_kind(seen.path.as_str()) == ContentKind::Text
            {
                let (digest, key) = self.fingerprint(&seen)?;
                let same = subject.present().find(|version| ContentKey::of(&version.file) == key);
                seen.key = Some(key);
                (seen.digest, seen.same_as) = (Some(digest), same.map(|version| version.rev().clone()));
            }
        }
        let was_written = |intended: &&Synced| {
            seen.digest == Some(intended.digest)
                && seen.path == intended.path
                && subject.tree.get(&intended.rev).is_some()
        };
        subject.synced = written(stored).filter(was_written).cloned().or(subject.synced);
        let is_this_file =
            |written: &&Synced| subject.synced.is_none() && written.identity == Some(found.identity);
        subject.perhaps_written = written(stored).filter(is_this_file).cloned();
        subject.disk = Some(seen);
        Ok(subject)
    }

    /// Reads a file as an upload would, so that what cannot be uploaded is known beforehand.
    fn fingerprint(&self, Seen { path, found, .. }: &Seen) -> Result<(Digest, ContentKey), Cause> {
        let mut reader = Digesting::new(self.reconciler.vault.open(path).map_err(Cause::unreadable)?);
        let pieces = self.session.codec.split(path.as_str(), found.stat.size, &mut reader);
        let children = pieces.map(|piece| piece.map(|piece| piece.id)).collect::<Result<_, _>>();
        self.ensure_unchanged(path, found)?;
        let file = Metadata {
            kind: content_kind(path.as_str()),
            size: found.stat.size,
            children: children?,
            ..Metadata::default()
        };
        Ok((reader.digest(), ContentKey::of(&file)))
    }

    pub fn ensure_unchanged(&self, path: &VaultPath, before: &Found) -> Result<(), Cause> {
        let now = self.reconciler.vault.probe(path)?;
        let is_same = now.is_some_and(|now| now.stat == before.stat);
        if is_same && !(self.options.being_written)(path) { Ok(()) } else { Err(Cause::Changing) }
    }

    fn shown(&self, id: &DocId, subject: &Subject) -> Result<Option<Arc<Metadata>>, StorageError> {
        let Some(synced) = subject.synced.as_ref().filter(|synced| synced.digest != Digest::UNSEEN) else {
            return Ok(None);
        };
        if let Some(leaf) = subject.live.iter().find(|leaf| *leaf.rev() == synced.rev) {
            return Ok(Some(leaf.file.clone()));
        }
        Ok(self
            .session
            .replica
            .entry(id, &synced.rev)?
            .as_ref()
            .and_then(Entry::as_file)
            .cloned()
            .map(Arc::new))
    }
}

/// What the record comes to, given which revisions really reached the tree. After a fetch, some never will.
pub(crate) fn recorded(stored: &Record, tree: &RevTree<Entry>) -> Option<Synced> {
    let is_known = |rev: &Rev| tree.get(rev).is_some();
    match &stored.intent {
        Some(Intent::Upload(uploaded)) if is_known(&uploaded.rev) => Some(uploaded.clone()),
        Some(Intent::Delete(rev)) if is_known(rev) => None,
        _ => stored.synced.clone().filter(|synced| is_known(&synced.rev) || tree.is_forgotten(&synced.rev)),
    }
}

fn written(stored: &Record) -> Option<&Synced> {
    match &stored.intent {
        Some(Intent::Write(synced)) => Some(synced),
        _ => None,
    }
}

impl From<SplitError> for Cause {
    fn from(error: SplitError) -> Self {
        match error {
            SplitError::NotUtf8 => Self::NotUtf8,
            SplitError::Io(error) => Self::unreadable(error),
        }
    }
}
