//! Telling a stale copy from an edit, for a file that a joining device has no record of.
//!
//! Bytes that the database once had are no edit. A device that uploaded them would bring back what others have
//! deleted, renamed or changed since.

use std::sync::Arc;

use datastructure::{Chunk, DocId, Entry, Metadata, Rev};

use crate::link::Tag;
use crate::observe::Observed;
use crate::plan::{Seen, Subject};
use crate::round::Inner;
use crate::{ContentKey, Error, Record, Round, Synced};

/// How many of a file's latest revisions are asked for, where their ids do not tell their content.
const MOST_REVISIONS: usize = 100;

impl Inner {
    /// What a revision's id says of its content, which outlasts compaction. It is keyed as a chunk's id is, so under
    /// encryption the server can tell only that two revisions of one file are equal.
    pub fn content_tag(&self, id: &DocId, key: ContentKey) -> Tag {
        Tag::of(self.session.codec.chunk_id(&Chunk { data: format!("{id} {key}") }).as_str())
    }
}

impl Round {
    /// Records each file that equals an earlier revision as in step with it, so that it follows the server from there.
    pub(crate) async fn recognise_stale_copies(&self, observed: &mut [Observed]) -> Result<(), Error> {
        let (mut matches, mut unread) = (Vec::new(), Vec::new());
        for (index, Observed { planned, subject }) in observed.iter().enumerate() {
            let Some((subject, Seen { key: Some(key), digest, .. })) = subject.as_ref().and_then(unexplained)
            else {
                continue;
            };
            let is_as_synced = |synced: Synced| Some(synced.digest) == *digest;
            if self.0.options.knows_its_files
                && !self.0.reconciler.ledger.record(&planned.id)?.synced.is_some_and(is_as_synced)
            {
                continue;
            }
            let tag = Some(self.0.content_tag(&planned.id, *key));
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
            // A deletion or a tombstone names the content that it ended.
            let is_ending = subject
                .tree
                .get(&rev)
                .is_some_and(|node| node.tombstone || node.file().is_some_and(|file| file.deleted));
            let ended = subject.tree.lineage(&rev).nth(1).filter(|_| is_ending);
            let synced = Some(file.in_step_with(ended.map_or(&rev, |node| &node.rev), *digest));
            if !self.0.options.dry_run {
                self.0.reconciler.ledger.set_record(&planned.id, &Record::from(synced.clone()))?;
            }
            (planned.synced, subject.synced) = (synced.clone(), synced);
        }
        Ok(())
    }

    /// Those of the revisions that the server still has, and that have the bytes of the file at their index.
    async fn compare_revisions(
        &self,
        observed: &[Observed],
        revisions: Vec<(usize, Rev)>,
    ) -> Result<Vec<(usize, Rev)>, Error> {
        let (session, mut wanted) = (&self.0.session, Vec::new());
        for (index, rev) in &revisions {
            let id = &observed[*index].planned.id;
            wanted.extend(
                session.replica.unknown(id, vec![rev.clone()])?.into_iter().map(|rev| (id.clone(), rev)),
            );
        }
        session.pull_revisions(wanted).await?;

        let (mut equal, mut alike): (_, Vec<(_, _, Arc<Metadata>)>) = (Vec::new(), Vec::new());
        for (index, rev) in revisions {
            let Observed { planned, subject } = &observed[index];
            let Some((_, seen)) = subject.as_ref().and_then(unexplained) else { continue };
            let Some(Entry::File(file)) = session.replica.entry(&planned.id, &rev)? else { continue };
            if Some(ContentKey::of(&file)) == seen.key {
                equal.push((index, rev));
            } else if file.size == seen.found.stat.size && Tag::of_content_in(&rev).is_none() {
                // Another splitter may have cut the same bytes differently.
                alike.push(((index, rev), seen.digest, Arc::new(file)));
            }
        }
        let digests = self.digests(alike.iter().map(|(.., file)| file.clone()).collect()).await?;
        let same = alike.into_iter().zip(digests).filter(|((_, own, _), digest)| *own == digest.clone().ok());
        equal.extend(same.map(|((revision, ..), _)| revision));
        Ok(equal)
    }
}

/// A file that neither a record nor a live leaf accounts for.
fn unexplained(subject: &Subject) -> Option<(&Subject, &Seen)> {
    let file = subject.disk.as_ref().filter(|file| file.same_as.is_none())?;
    (subject.synced.is_none() && file.digest.is_some()).then_some((subject, file))
}
