//! What can be asked of an open vault, one subject to a module.
//!
//! Each module has its requests, their answers, and one struct that borrows the parts of the client that it needs,
//! with the observer if it has progress to report.
//! `client/requests.rs` lends them, so no operation can reach a part that is not listed there.

pub(crate) mod backup;
pub(crate) mod conflicts;
pub(crate) mod devices;
pub(crate) mod drafts;
pub(crate) mod edit;
pub(crate) mod fetch;
pub(crate) mod files;
pub(crate) mod gc;
pub(crate) mod log;
pub(crate) mod rebuild;
pub(crate) mod rekey;
pub(crate) mod repair;
pub(crate) mod restore;
mod revert;
pub(crate) mod share;
pub(crate) mod status;
pub(crate) mod sync;
pub(crate) mod usage;
pub(crate) mod verify;

pub(crate) mod exports {
    pub use gc::Compaction;

    pub use super::backup::BackupRequest;
    pub use super::conflicts::{Conflict, ConflictsRequest, Keep, ResolveRequest, Side};
    pub use super::devices::{
        DeviceEntry, Devices, DevicesRequest, EncryptHiddenNamesRequest, ForgetRequest,
    };
    pub use super::drafts::{DraftRequest, FinishDraftRequest};
    pub use super::edit::{BaseRequest, Expected, PutRequest, RemoveRequest, Written, transfer_file};
    pub use super::fetch::FetchRequest;
    pub use super::files::{Info, InfoRequest, ListRequest, Listed, ReadRequest};
    pub use super::gc::{CollectRequest, Collected, Consent};
    pub use super::log::{ChangeKind, LogRequest, Logged};
    pub use super::rebuild::{RebuildRequest, Stakes, StakesRequest};
    pub use super::rekey::{RekeyPlan, RekeyPlanRequest, RekeyReport, RekeyRequest};
    pub use super::repair::{RepairRequest, Repaired, Unrepaired};
    pub use super::restore::{RestoreRequest, Restored};
    pub use super::share::{
        AddressFlaw, SharedSettingsRequest, address_flaws, doctor_objects, shareable, shared_address,
    };
    pub use super::status::{ExplainRequest, Explanation, Status, StatusRequest, Unportable};
    pub use super::sync::SyncRequest;
    pub use super::usage::{FileShare, Share, Usage, UsageRequest};
    pub use super::verify::{Verified, VerifyRequest};
    pub use crate::backup::BackedUp;
}
