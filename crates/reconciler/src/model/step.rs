//! What the planner decides for a file.

use datastructure::{DocId, History};

use super::draft::Settlement;
use super::link::{Link, Tag};
use super::record::{Destination, Intent, Record, Synced};
use super::report::{ActionKind, Cause, Problem};
use super::subject::Seen;
use super::version::Version;

/// With `keep`, the file that a step takes off the disk is a discarded version, and is kept in `trash/kept`.
#[derive(Debug)]
pub(crate) enum Step {
    /// Nothing is to be done. The record becomes this, or is cleared if the file exists on neither side.
    InSync(Option<Synced>),
    /// Nothing can be done. The record stays, and the cause is reported.
    Blocked(Cause),
    /// Publish the file as a child of `parent`, or as a new root. It `forks` if that makes a conflict.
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
    /// What the file is in step with before the step is taken.
    pub synced: Option<Synced>,
    /// Problems that are reported whether or not the step succeeds.
    pub problems: Vec<Problem>,
}

impl Step {
    pub fn kind(&self) -> Option<ActionKind> {
        match self {
            Self::InSync(_) | Self::Blocked(_) => None,
            Self::Upload { forks: true, .. } | Self::Settle(_) => Some(ActionKind::Reconcile),
            Self::Upload { .. } => Some(ActionKind::Upload),
            Self::Delete { .. } => Some(ActionKind::DeleteRemote),
            Self::Write { .. } => Some(ActionKind::Download),
            Self::Remove { .. } => Some(ActionKind::DeleteLocal),
        }
    }

    pub fn uploads(&self) -> Option<&Seen> {
        if let Self::Upload { file, .. } = self { Some(file) } else { None }
    }

    pub fn writes(&self) -> Option<&Version> {
        if let Self::Write { version, .. } = self { Some(version) } else { None }
    }

    pub fn moves_to(&self) -> Option<&Destination> {
        if let Self::Delete { moved_to, .. } = self { moved_to.as_ref() } else { None }
    }
}

impl Planned {
    /// Whether it writes a file that was synced before and is now missing from the disk.
    pub fn brings_a_file_back(&self) -> bool {
        self.synced.is_some() && matches!(self.step, Step::Write { replacing: None, .. })
    }

    /// The record to store before the step has any effect.
    pub fn record_with(&self, intent: Option<Intent>) -> Record {
        Record { intent, moved_to: self.step.moves_to().cloned(), ..self.synced.clone().into() }
    }
}
