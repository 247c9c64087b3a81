//! The decision table: from what was seen of one file to what happens to it. It does no I/O.

use datastructure::Rev;
use setup_orchestrator::{Choices, Prefer};

use crate::model::*;

impl Subject {
    pub(super) fn decide(&self, mode: Mode) -> Step {
        match (&self.disk, &self.synced) {
            (Some(file), Some(synced))
                if file.has_bytes_of(synced) && same_name(file.path.as_str(), synced.path.as_str()) =>
            {
                self.unchanged_here(file, synced)
            }
            (Some(file), _) => self.changed_here(file, mode),
            (None, Some(synced)) if mode == Mode::TwoWay => self.deleted_here(synced),
            (None, _) => self.target().map_or(Step::InSync(None), |version| write(version, None, false)),
        }
    }

    /// As a device that only pulls, except that a change made here is undone instead of reported.
    pub(super) fn follow_server(&self) -> Step {
        self.decide(Mode::Joining(Choices {
            prefer: Prefer::Remote,
            delete_extra: true,
            ..Choices::default()
        }))
    }

    /// Whether one side has changed the file while another has deleted or moved it.
    pub(super) fn has_edit_and_deletion(&self) -> bool {
        let is_deleted_there = self.live.iter().any(|leaf| leaf.file.deleted);
        match (&self.disk, &self.synced) {
            (None, Some(synced)) => self.target().is_some_and(|version| *version.rev() != synced.rev),
            (Some(file), Some(synced)) if is_deleted_there => {
                !file.has_bytes_of(synced) || self.target().is_some()
            }
            _ => false,
        }
    }

    /// Whether `rev` has a child or was merged, as opposed to discarded. A forgotten revision counts as continued.
    fn was_continued(&self, rev: &Rev) -> bool {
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

    /// The file has not changed, so it takes whatever has happened to the tree.
    fn unchanged_here(&self, file: &Seen, synced: &Synced) -> Step {
        match self.target() {
            Some(version) if *version.rev() == synced.rev || self.is_only_touched(version) => {
                Step::InSync(Some(file.in_step_with(version.rev(), synced.digest)))
            }
            Some(version) => {
                write(version, Some(file), self.was_given_up(&synced.rev) || !self.was_continued(&synced.rev))
            }
            // A tombstone on the only branch is a deletion. On one of several, it discarded this version.
            None => Step::Remove {
                file: file.clone(),
                moved_to: self.live.iter().find_map(|deletion| Link::of(deletion.rev())?.destination()),
                keep: self.was_given_up(&synced.rev)
                    || (self.tree.leaves().len() > 1 && !self.was_continued(&synced.rev)),
            },
        }
    }

    fn changed_here(&self, file: &Seen, mode: Mode) -> Step {
        // A change is published even if a rival branch has the same bytes, since it may undo a change of this branch.
        let is_published = |leaf: &&Version| {
            self.synced.as_ref().is_none_or(|synced| {
                let is_renamed = file.has_bytes_of(synced);
                let is_rival = self.live.len() > 1 && !self.follows(leaf, &synced.rev);
                *leaf.rev() != synced.rev && !is_rival && !is_renamed
            })
        };
        let same = self.present().find(|leaf| Some(leaf.rev()) == file.same_as.as_ref()).filter(is_published);
        if let (Some(leaf), Some(digest)) = (same, file.digest) {
            return Step::InSync(Some(file.in_step_with(leaf.rev(), digest)));
        }
        match mode {
            Mode::TwoWay => self.upload(file),
            Mode::PullOnly => Step::Blocked(Cause::NotSent),
            Mode::Joining(choices) => self.choose(file, choices),
        }
    }

    pub(super) fn upload(&self, file: &Seen) -> Step {
        // The parent is never an edit that this disk has not had, which would be overwritten without a conflict.
        let deletion = self.live.iter().find(|leaf| leaf.file.deleted).map(Version::rev);
        let parent = match self.target() {
            Some(_) => self.base_rev().or(deletion),
            None => deletion.or(self.base_rev()).or(self.tree.winner().map(|tombstone| &tombstone.rev)),
        };
        let forks = self.present().any(|leaf| Some(leaf.rev()) != parent);
        let (parent, ctime) =
            (parent.map(|rev| self.tree.history(rev)), self.base.as_ref().map(|base| base.ctime));
        Step::Upload { file: file.clone(), parent, ctime, forks, link: Link::Plain }
    }

    /// Applies Fast Setup's choices. A file that is to be uploaded is blocked until the setup has finished.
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
            Prefer::Newer if file.found.stat.mtime_ms() > version.file.mtime => {
                Step::InSync(Some(Synced { stat: None, ..file.in_step_with(version.rev(), Digest::Unknown) }))
            }
            Prefer::Newer | Prefer::Remote => write(version, Some(file), true),
        }
    }

    fn deleted_here(&self, synced: &Synced) -> Step {
        let is_next =
            |version: &Version| Ancestry::of(&self.tree).parents(version.rev()).contains(&&synced.rev);
        match self.target() {
            None => Step::InSync(None),
            // This disk never had that version, as after a choice of "newer", so the user did not delete it.
            Some(version) if synced.digest == Digest::Unknown => write(version, None, false),
            Some(version)
                if *version.rev() == synced.rev || (self.is_only_touched(version) && is_next(version)) =>
            {
                Step::Delete { version: version.clone(), moved_to: None }
            }
            Some(version) => write(version, None, false),
        }
    }

    /// Whether `version` differs from the base only in its time. Official peers publish such revisions.
    fn is_only_touched(&self, version: &Version) -> bool {
        self.base.as_ref().is_some_and(|base| {
            same_name(&base.path, &version.file.path) && ContentKey::of(base) == ContentKey::of(&version.file)
        })
    }
}

fn write(version: &Version, replacing: Option<&Seen>, keep: bool) -> Step {
    Step::Write { version: version.clone(), replacing: replacing.cloned(), keep }
}

#[cfg(test)]
mod tests;
