//! Recognising files that look changed, but have the bytes of a revision. This may read content from the server.

use datastructure::{ContentKind, Metadata, Rev};
use replicator::Session;

use super::observe::Observed;
use crate::conflicts::Branches;
use crate::content::Reader;
use crate::model::*;
use crate::ports::Ledger;

/// How many of a file's latest revisions are downloaded for comparison, if their ids carry no content tag.
const MOST_REVISIONS: usize = 100;

/// Revisions, each with the index of the observed file that may equal it.
type Candidates = Vec<(usize, Rev)>;

pub(super) struct Recogniser<'a> {
    pub session: &'a Session,
    pub ledger: &'a dyn Ledger,
    pub reader: &'a Reader,
    pub options: &'a RoundOptions,
}

impl Recogniser<'_> {
    /// Finds the files that equal a live version which another splitter cut differently.
    pub async fn equal_versions(&self, observed: &mut [Observed]) -> Result<()> {
        let mut pairs = Vec::new();
        for (index, Observed { subject, .. }) in observed.iter().enumerate() {
            let Some(subject @ Subject { disk: Some(file), synced, .. }) = subject else { continue };
            if file.same_as.is_none() && file.digest != synced.as_ref().map(|synced| synced.digest) {
                let others = subject.present().filter(|version| subject.base_rev() != Some(version.rev()));
                let alike = others.filter(|version| may_have_size(&version.file, file.found.stat.size));
                pairs.extend(alike.map(|version| (index, version.clone())));
            }
        }
        let digests =
            self.reader.digests(pairs.iter().map(|(_, version)| version.file.clone()).collect()).await?;
        for ((index, version), digest) in pairs.into_iter().zip(digests) {
            let file = observed[index].subject.as_mut().and_then(|subject| subject.disk.as_mut());
            if let Some(file) = file.filter(|file| digest.is_ok_and(|digest| file.digest == Some(digest))) {
                file.same_as = Some(version.rev().clone());
            }
        }
        Ok(())
    }

    /// Finds the files that were downloaded just before a crash, and have been edited since. A file system can reuse
    /// an identity, so the file must also have most of the downloaded text.
    pub async fn interrupted_writes(&self, observed: &mut [Observed]) -> Result<()> {
        for Observed { planned, subject } in observed {
            let Some(subject) = subject else { continue };
            let (Some(written), Some(file)) = (subject.perhaps_written.take(), &subject.disk) else {
                continue;
            };
            let documents = [(planned.id.clone(), subject.tree.clone())];
            let branches = Branches::new(self.session, self.reader, &documents);
            if let Some([base]) = branches.files(&[&written.rev]).await?.as_deref()
                && self.reader.is_edited_copy(base, file).await?
            {
                (planned.synced, subject.synced) = (Some(written.clone()), Some(written));
                subject.base = Some(base.clone());
            }
        }
        Ok(())
    }

    /// Records each file of a joining device that equals an earlier revision as in step with that revision.
    ///
    /// Such a file is a stale copy and not an edit. Uploading it would bring back what others have deleted, renamed
    /// or changed since.
    pub async fn stale_copies(&self, observed: &mut [Observed]) -> Result<()> {
        let (mut matches, mut unread) = (Vec::new(), Vec::new());
        for (index, Observed { planned, subject }) in observed.iter().enumerate() {
            let Some((subject, file @ Seen { key: Some(key), .. })) = unexplained(subject) else { continue };
            let is_as_synced = |synced: Synced| file.has_bytes_of(&synced);
            if self.options.ledger_is_complete
                && !self.ledger.record(&planned.id)?.synced.is_some_and(is_as_synced)
            {
                continue;
            }
            let tag = Some(content_tag(&self.session.codec, &planned.id, *key));
            let revs = subject.tree.nodes().iter().rev().map(|node| &node.rev);
            match revs.clone().find(|rev| Tag::of_content_in(rev) == tag) {
                Some(rev) => matches.push((index, rev.clone())),
                None => unread.extend(revs.take(MOST_REVISIONS).map(|rev| (index, rev.clone()))),
            }
        }
        matches.extend(self.compare_revisions(observed, unread).await?);

        for (index, rev) in matches {
            let Observed { planned, subject } = &mut observed[index];
            let Some(subject) = subject.as_mut().filter(|subject| subject.synced.is_none()) else { continue };
            let Some(file @ Seen { digest: Some(digest), .. }) = &subject.disk else { continue };
            // A deletion or a tombstone repeats the content of its parent, which is the revision that the file equals.
            let node = subject.tree.get(&rev);
            let is_ending = node.is_some_and(|it| it.tombstone || it.file().is_some_and(|file| file.deleted));
            let ended = subject.tree.lineage(&rev).nth(1).filter(|_| is_ending);
            let synced = Some(file.in_step_with(ended.map_or(&rev, |node| &node.rev), *digest));
            if !self.options.dry_run {
                self.ledger.set_record(&planned.id, &Record::from(synced.clone()))?;
            }
            (planned.synced, subject.synced) = (synced.clone(), synced);
        }
        Ok(())
    }

    /// Returns the candidates that are still available and have the bytes of their file.
    async fn compare_revisions(&self, observed: &[Observed], revisions: Candidates) -> Result<Candidates> {
        let (session, mut wanted) = (self.session, Vec::new());
        for (index, rev) in &revisions {
            let id = &observed[*index].planned.id;
            let unknown = session.replica.unknown(id, vec![rev.clone()])?;
            wanted.extend(unknown.into_iter().map(|rev| (id.clone(), rev)));
        }
        session.pull_revisions(wanted).await?;

        let (mut equal, mut alike): (Vec<_>, Vec<_>) = Default::default();
        for (index, rev) in revisions {
            let Observed { planned, subject } = &observed[index];
            let Some((_, seen)) = unexplained(subject) else { continue };
            let Some(file) = stored_file(&*session.replica, &planned.id, &rev)? else { continue };
            if Some(ContentKey::of(&file)) == seen.key {
                equal.push((index, rev));
            } else if file.size == seen.found.stat.size && Tag::of_content_in(&rev).is_none() {
                // Another splitter may have cut the same bytes differently.
                alike.push(((index, rev), seen.digest, file));
            }
        }
        let digests = self.reader.digests(alike.iter().map(|(.., file)| file.clone()).collect()).await?;
        let same = alike.into_iter().zip(digests).filter(|((_, own, _), digest)| *own == digest.clone().ok());
        equal.extend(same.map(|((revision, ..), _)| revision));
        Ok(equal)
    }
}

/// A file that neither a record nor a live leaf accounts for.
fn unexplained(subject: &Option<Subject>) -> Option<(&Subject, &Seen)> {
    let subject = subject.as_ref()?;
    let file = subject.disk.as_ref().filter(|file| file.same_as.is_none())?;
    (subject.synced.is_none() && file.digest.is_some()).then_some((subject, file))
}

/// Whether the content of `file` may have this many bytes. Its size may be missing, or count a text's characters.
fn may_have_size(file: &Metadata, bytes: u64) -> bool {
    let least = if file.kind == ContentKind::Text { bytes / 4 } else { bytes };
    file.size == 0 || (least..=bytes).contains(&file.size)
}
