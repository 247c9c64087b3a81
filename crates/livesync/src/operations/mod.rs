//! What a [`Client`](crate::Client) can be asked, one subject to a file.

mod conflicts;
mod devices;
mod edit;
mod files;
mod share;
mod status;
mod sync;

pub use conflicts::{Conflict, ConflictsRequest, Keep, ResolveRequest, Side};
pub use devices::{DeviceEntry, Devices, DevicesRequest, EncryptHiddenNamesRequest, Lock};
pub use edit::{Expected, PutRequest, RemoveRequest, Written, transfer_file};
pub use files::{Content, Info, InfoRequest, ListRequest, Listed, ReadRequest};
pub use share::{SharedSettingsRequest, shareable};
pub use status::{ExplainRequest, Explanation, Status, StatusRequest};
pub use sync::SyncRequest;

pub use crate::fetch::FetchRequest;
pub use crate::rebuild::RebuildRequest;
