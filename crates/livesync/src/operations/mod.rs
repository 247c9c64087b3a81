//! What a [`Client`](crate::Client) can be asked, one subject to a file.

mod collect;
mod conflicts;
mod devices;
mod edit;
mod files;
mod give_up;
mod log;
mod mender;
mod repair;
mod restore;
mod share;
mod status;
mod sync;
mod usage;
mod verify;

pub use crate::backup::{BackedUp, BackupRequest};
pub use collect::{CollectRequest, Collected, Consent};
pub use conflicts::{Conflict, ConflictsRequest, Keep, ResolveRequest, Side};
pub use devices::{DeviceEntry, Devices, DevicesRequest, EncryptHiddenNamesRequest, ForgetRequest};
pub use edit::{Expected, PutRequest, RemoveRequest, ShownRequest, Written, transfer_file};
pub use files::{Info, InfoRequest, ListRequest, Listed, ReadRequest};
pub use gc::Compaction;
pub use log::{LogRequest, Logged};
pub use repair::{RepairRequest, Repaired, Unrepaired};
pub use restore::{RestoreRequest, Restored};
pub use share::{SharedSettingsRequest, shareable};
pub use status::{ExplainRequest, Explanation, Status, StatusRequest};
pub use sync::SyncRequest;
pub use usage::{Share, Usage, UsageRequest};
pub(crate) use verify::label;
pub use verify::{Verified, VerifyRequest};

pub use crate::fetch::FetchRequest;
pub use crate::rebuild::{RebuildRequest, Stakes, StakesRequest};
pub use crate::rekey::{RekeyPlan, RekeyPlanRequest, RekeyReport, RekeyRequest};
