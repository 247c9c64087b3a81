use std::fmt;

use datastructure::DocId;

use crate::ports::BoxError;
use crate::{DeviceError, Devices, UnreadableRevision};

/// Why a collection stopped.
#[derive(Debug, thiserror::Error)]
pub enum GcError {
    /// The devices' progress cannot be judged. No confirmation overrides this.
    #[error(transparent)]
    Devices(#[from] DeviceError),
    /// The confirmation was refused for these devices.
    #[error("the collection was not confirmed")]
    Declined(Devices),
    /// A document cannot be read, so some chunks that it needs may seem unused.
    #[error("cannot tell which chunks {:?} needs", .document.as_str())]
    IncompleteMark {
        /// The first such document.
        document: DocId,
        /// The revision that cannot be read.
        source: UnreadableRevision,
        /// Whether it appeared only after the sweep. The kept copies can then still revive its chunks.
        after_sweep: bool,
    },
    /// A collaborator failed.
    #[error("garbage collection stopped while {step}")]
    Failed {
        /// The step that failed.
        step: Step,
        /// The collaborator's error.
        source: BoxError,
    },
}

/// The steps that can fail, in order. Nothing has been collected before [`Step::Expire`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    /// The opening sync.
    Sync,
    /// Reading the milestone.
    Devices,
    /// Asking for confirmation.
    Confirm,
    /// Listing chunks and reading metadata.
    Mark,
    /// Tombstoning files that were deleted long ago.
    Expire,
    /// Copying and tombstoning the unused chunks.
    Sweep,
    /// Sending the tombstones.
    Push,
    /// Reading the feed again, and reviving the chunks that have come back into use.
    Revive,
    /// Clearing the caches.
    ClearCaches,
}

impl Step {
    pub(crate) fn failed(self) -> impl Fn(BoxError) -> GcError {
        move |source| GcError::Failed { step: self, source }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Sync => "syncing",
            Self::Devices => "reading the list of devices",
            Self::Confirm => "asking for confirmation",
            Self::Mark => "finding the chunks in use",
            Self::Expire => "expiring deleted files",
            Self::Sweep => "deleting unused chunks",
            Self::Push => "sending the deletions",
            Self::Revive => "reviving chunks that came back into use",
            Self::ClearCaches => "clearing the chunk caches",
        })
    }
}
