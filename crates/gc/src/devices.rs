use async_trait::async_trait;
use datastructure::{Milestone, NodeInfo};
use serde::Serialize;
use serde_json::Value;

use crate::ports::{BoxError, Confirmation};

/// JavaScript's `Number.MAX_SAFE_INTEGER`, beyond which official peers refuse too.
const MAX_PROGRESS: u64 = (1 << 53) - 1;

/// The devices that the milestone lists. It shows when each last connected, but not whether it has unsent changes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Devices {
    /// Every node with an entry, accepted or not.
    pub known: Vec<Device>,
    /// The accepted nodes that have no entry.
    pub silent: Vec<String>,
}

/// One node's entry. Its id and name come from the server, so escape them before printing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Device {
    /// The node id.
    pub node: String,
    /// The name that its user gave it.
    pub name: String,
    /// The number in front of the sequence at which it last connected.
    pub progress: u64,
    /// When it last connected, in Unix milliseconds.
    pub last_connected: i64,
}

/// Why the devices cannot be judged.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DeviceError {
    /// There is no milestone, or it has no entries.
    #[error("no device has recorded its progress on the server")]
    NoEntries,
    /// This node's progress does not begin with a number.
    #[error("the progress of device {0:?} cannot be read")]
    UnparseableProgress(String),
}

impl Devices {
    /// Reads every device's progress.
    pub fn inspect(milestone: Option<&Milestone>) -> Result<Self, DeviceError> {
        let milestone =
            milestone.filter(|found| !found.node_info.is_empty()).ok_or(DeviceError::NoEntries)?;
        let device = |(node, info): (&String, &NodeInfo)| {
            let progress =
                progress(&info.progress).ok_or_else(|| DeviceError::UnparseableProgress(node.clone()))?;
            let name = info.device_name.clone();
            Ok(Device { node: node.clone(), name, progress, last_connected: info.last_connected })
        };
        let known = milestone.node_info.iter().map(device).collect::<Result<_, _>>()?;
        let silent = milestone.accepted_nodes.iter().filter(|node| !milestone.node_info.contains_key(*node));
        Ok(Self { known, silent: silent.cloned().collect() })
    }

    /// Whether every accepted node has an entry, and all entries have the same progress.
    pub fn agree(&self) -> bool {
        self.silent.is_empty() && self.known.windows(2).all(|pair| pair[0].progress == pair[1].progress)
    }
}

fn progress(recorded: &Value) -> Option<u64> {
    let number = match recorded {
        Value::String(seq) => {
            let prefix =
                seq.split('-').next().filter(|prefix| prefix.bytes().all(|byte| byte.is_ascii_digit()));
            prefix?.parse().ok()
        }
        other => other.as_u64(),
    };
    number.filter(|number| *number <= MAX_PROGRESS)
}

/// A [`Confirmation`] that asks nobody.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Unattended {
    /// Go on only if [`Devices::agree`].
    #[default]
    IfDevicesAgree,
    /// Go on despite warnings.
    Always,
}

#[async_trait]
impl Confirmation for Unattended {
    async fn confirm(&self, devices: &Devices) -> Result<bool, BoxError> {
        Ok(*self == Self::Always || devices.agree())
    }
}
