//! The planner: from what was seen of one file to what happens to it. It does no I/O.

use std::sync::Arc;

use datastructure::{DocId, Entry, History, Metadata, Rev, RevTree, VaultPath};
use setup_orchestrator::{Choices, Prefer};
use unicode_normalization::UnicodeNormalization;

use crate::ancestry::Ancestry;
use crate::draft::Settlement;
use crate::link::{Link, Tag};
use crate::ports::Found;
use crate::{
    ActionKind, Cause, ContentKey, Destination, Digest, Mode, Problem, Synced, Version, live_versions,
};

/// Everything that the planner knows of one file.
pub(crate) struct Subject {
    pub tree: RevTree<Entry>,
    /// The live leaves that no other leaf follows, the winner first.
    pub live: Vec<Version>,
    /// The live leaves that were merged or discarded, and still lack their tombstone.
    pub superseded: Vec<Version>,
    /// What the file was last in step with. Its revision is in the tree, or too old to be.
    pub synced: Option<Synced>,
    /// That revision's metadata, if it is still held.
    pub shown: Option<Arc<Metadata>>,
    pub disk: Option<Seen>,
    /// A new file that was being written when a crash came, if `disk` has its identity but other bytes.
    pub perhaps_written: Option<Synced>,
}

/// A file on the disk.
#[derive(Clone, Debug)]
pub(crate) struct Seen {
    pub path: VaultPath,
    pub found: Found,
    /// Absent for a new attachment, which nothing needs to be compared with.
    pub digest: Option<Digest>,
    /// What its metadata would name, if it has been split.
    pub key: Option<ContentKey>,
    /// A live leaf that has the same bytes.
    pub same_as: Option<Rev>,
}

#[derive(Debug)]
pub(crate) enum Step {
    /// Nothing moves, and the file is recorded as in step with this, or with nothing.
    Rest(Option<Synced>),
    /// Nothing moves, and the record stays.
    Blocked(Cause),
    /// Publish the file as a child of `parent`, or as a new root.
    Upload { file: Seen, parent: Option<History>, ctime: Option<i64>, forks: bool, link: Link },
    /// Publish a logical deletion of this version.
    Delete { version: Version, moved_to: Option<Destination> },
    /// Put this version on the disk.
    Write { version: Version, replacing: Option<Seen>, keep: bool },
    /// Move the file to the trash.
    Remove { file: Seen, keep: bool, moved_to: Option<Tag> },
    /// End one conflict.
    Settle(Box<Settlement>),
}

/// A step, with what is needed to carry it out and record it.
pub(crate) struct Planned {
    pub id: DocId,
    /// The file's name for reports.
    pub label: String,
    pub step: Step,
    pub synced: Option<Synced>,
    /// Problems that stand whatever becomes of the step.
    pub problems: Vec<Problem>,
}

impl Step {
    pub fn kind(&self) -> Option<ActionKind> {
        match self {
            Self::Rest(_) | Self::Blocked(_) => None,
            Self::Upload { forks: true, .. } | Self::Settle(_) => Some(ActionKind::Reconcile),
            Self::Upload { .. } => Some(ActionKind::Upload),
            Self::Delete { .. } => Some(ActionKind::DeleteRemote),
            Self::Write { .. } => Some(ActionKind::Download),
            Self::Remove { .. } => Some(ActionKind::DeleteLocal),
        }
    }
}

impl Seen {
    pub fn in_step_with(&self, rev: &Rev, digest: Digest) -> Synced {
        Synced {
            path: self.path.clone(),
            rev: rev.clone(),
            digest,
            size: self.found.stat.size,
            stat: self.found.trusted(),
            identity: Some(self.found.identity),
        }
    }
}

impl Subject {
    /// A document, before the disk and the ledger have been looked at.
    pub fn of(tree: RevTree<Entry>) -> Self {
        let (mut live, mut superseded) = (live_versions(&tree), Vec::new());
        if live.len() > 1 {
            let followed = Ancestry::of(&tree).before(tree.live_leaves().into_iter().map(|leaf| &leaf.rev));
            // Only forged ids could make every leaf follow another.
            if !live.iter().all(|leaf| followed.contains(leaf.rev())) {
                superseded = live.extract_if(.., |leaf| followed.contains(leaf.rev())).collect();
            }
        }
        Self { tree, live, superseded, synced: None, shown: None, disk: None, perhaps_written: None }
    }

    pub fn decide(&self, mode: Mode) -> Step {
        match (&self.disk, &self.synced) {
            (Some(file), Some(synced))
                if file.digest == Some(synced.digest)
                    && same_name(file.path.as_str(), synced.path.as_str()) =>
            {
                self.follow(file, synced)
            }
            (Some(file), _) => self.changed_here(file, mode),
            (None, Some(synced)) if mode == Mode::TwoWay => self.deleted_here(synced),
            (None, _) => self.target().map_or(Step::Rest(None), |version| write(version, None, false)),
        }
    }

    /// The live leaves that are no deletions.
    pub fn present(&self) -> impl Iterator<Item = &Version> {
        self.live.iter().filter(|version| !version.file.deleted)
    }

    /// The version that this device should show: its own side of a conflict, or else the winner. An edit always
    /// comes before a deletion.
    pub fn target(&self) -> Option<&Version> {
        let is_contested = self.present().nth(1).is_some();
        let own = |synced: &Synced| self.present().find(|version| self.follows(version, &synced.rev));
        self.synced.as_ref().filter(|_| is_contested).and_then(own).or_else(|| self.present().next())
    }

    /// Whether `version` is `rev`, or comes after it by way of either parent of a merge.
    pub fn follows(&self, version: &Version, rev: &Rev) -> bool {
        version.descends_from(rev) || Ancestry::of(&self.tree).ancestors([version.rev()]).contains(rev)
    }

    /// Whether some revision has gone on from the content of `rev`.
    fn was_built_on(&self, rev: &Rev) -> bool {
        let tag = Tag::of_rev(rev);
        let is_merge = |link| matches!(link, Link::Merged(rev) | Link::Forwarded { rev, .. } if rev == tag);
        let mut later = self.tree.nodes().iter().rev().filter(|node| !node.tombstone);
        later.any(|node| node.parent.as_ref() == Some(rev) || Link::of(&node.rev).is_some_and(is_merge))
            || self.tree.get(rev).is_none()
            || self.tree.get(replicator::forgotten_leaf_tombstone(&rev.clone().into()).rev()).is_some()
    }

    /// Whether `rev` leads only to leaves that a repair has given up.
    fn was_given_up(&self, rev: &Rev) -> bool {
        let mut ends = self.tree.leaves();
        ends.retain(|leaf| self.tree.descends_from(&leaf.rev, rev));
        !ends.is_empty()
            && ends.iter().all(|end| end.tombstone && Link::of(&end.rev) == Some(Link::Unrelated))
    }

    /// The file is as it was, so it goes where the tree has gone.
    fn follow(&self, file: &Seen, synced: &Synced) -> Step {
        match self.target() {
            Some(version) if *version.rev() == synced.rev || self.is_only_touched(version) => {
                Step::Rest(Some(file.in_step_with(version.rev(), synced.digest)))
            }
            Some(version) => {
                write(version, Some(file), self.was_given_up(&synced.rev) || !self.was_built_on(&synced.rev))
            }
            // A tombstone on the only branch is a deletion. On one of several, it discarded this version.
            None => Step::Remove {
                file: file.clone(),
                moved_to: self.live.iter().find_map(|deletion| Link::of(deletion.rev())?.destination()),
                keep: self.was_given_up(&synced.rev)
                    || (self.tree.leaves().len() > 1 && !self.was_built_on(&synced.rev)),
            },
        }
    }

    fn changed_here(&self, file: &Seen, mode: Mode) -> Step {
        // A change is published even if a rival branch has the same bytes. It may undo this branch's earlier change.
        let is_no_news = |leaf: &&Version| {
            self.synced.as_ref().is_none_or(|synced| {
                let is_renamed = file.digest == Some(synced.digest);
                let is_rival = self.live.len() > 1 && !self.follows(leaf, &synced.rev);
                *leaf.rev() != synced.rev && !is_rival && !is_renamed
            })
        };
        let same = self.present().find(|leaf| Some(leaf.rev()) == file.same_as.as_ref()).filter(is_no_news);
        if let (Some(leaf), Some(digest)) = (same, file.digest) {
            return Step::Rest(Some(file.in_step_with(leaf.rev(), digest)));
        }
        match mode {
            Mode::TwoWay => self.upload(file),
            Mode::PullOnly => Step::Blocked(Cause::NotSent),
            Mode::Joining(choices) => self.choose(file, choices),
        }
    }

    pub fn upload(&self, file: &Seen) -> Step {
        // Never on a version that this device has not shown: that would overwrite an edit without a conflict.
        let deletion = self.live.iter().find(|leaf| leaf.file.deleted).map(Version::rev);
        let shown = self.synced.as_ref().map(|synced| &synced.rev);
        let parent = match self.target() {
            Some(_) => shown.or(deletion),
            None => deletion.or(shown).or(self.tree.winner().map(|tombstone| &tombstone.rev)),
        };
        let forks = self.present().any(|leaf| Some(leaf.rev()) != parent);
        let ctime = self.shown.as_ref().map(|shown| shown.ctime);
        Step::Upload {
            file: file.clone(),
            parent: parent.map(|rev| self.tree.history(rev)),
            ctime,
            forks,
            link: Link::Plain,
        }
    }

    /// Fast Setup's choices. What they leave to be uploaded goes once the setup has finished.
    fn choose(&self, file: &Seen, Choices { prefer, delete_extra, .. }: Choices) -> Step {
        let Some(version) = self.target() else {
            return if delete_extra {
                Step::Remove { file: file.clone(), keep: true, moved_to: None }
            } else {
                Step::Blocked(Cause::NotSent)
            };
        };
        match prefer {
            Prefer::Both => Step::Blocked(Cause::NotSent),
            Prefer::Newer if file.found.stat.mtime / 1_000_000 > version.file.mtime => {
                Step::Rest(Some(Synced { stat: None, ..file.in_step_with(version.rev(), Digest::UNSEEN) }))
            }
            Prefer::Newer | Prefer::Remote => write(version, Some(file), true),
        }
    }

    fn deleted_here(&self, synced: &Synced) -> Step {
        let is_next =
            |version: &Version| Ancestry::of(&self.tree).parents(version.rev()).contains(&&synced.rev);
        match self.target() {
            None => Step::Rest(None),
            // A choice of "newer" that was never uploaded has not shown that version, so cannot delete it.
            Some(version) if synced.digest == Digest::UNSEEN => write(version, None, false),
            Some(version)
                if *version.rev() == synced.rev || (self.is_only_touched(version) && is_next(version)) =>
            {
                Step::Delete { version: version.clone(), moved_to: None }
            }
            Some(version) => write(version, None, false),
        }
    }

    /// Official peers publish a revision when only the time has changed.
    fn is_only_touched(&self, version: &Version) -> bool {
        self.shown.as_ref().is_some_and(|shown| {
            same_name(&shown.path, &version.file.path)
                && ContentKey::of(shown) == ContentKey::of(&version.file)
        })
    }
}

fn write(version: &Version, replacing: Option<&Seen>, keep: bool) -> Step {
    Step::Write { version: version.clone(), replacing: replacing.cloned(), keep }
}

/// File systems respell names between NFC and NFD, which is no rename.
pub(crate) fn same_name(one: &str, other: &str) -> bool {
    one == other || one.nfc().eq(other.nfc())
}

#[cfg(test)]
mod tests;
