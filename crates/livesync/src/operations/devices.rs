//! The milestone: who uses the database, and who may.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use datastructure::Milestone;
use replicator::peers::Roster;
use replicator::{Access, LockChange, Peer};
use serde::{Deserialize, Serialize};

use crate::guards::Guards;
use crate::rounds::Rounds;
use crate::{Error, Observer};

/// The devices and the lock, after a change to the lock if one is given.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DevicesRequest {
    /// The change.
    pub change: Option<LockChange>,
}

/// Removes a retired device from the list, so that no garbage collection waits for it. It is no ban: a device that
/// connects again is listed again, although a lock no longer accepts it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ForgetRequest {
    /// Its id, or its name in any case.
    pub device: String,
}

/// The answer to a [`DevicesRequest`] or a [`ForgetRequest`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Devices {
    /// Whether only accepted devices may sync.
    pub locked: bool,
    /// The most recently seen first.
    pub devices: Vec<DeviceEntry>,
    /// Takes the place of both where the remote is other devices.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub room: Option<Roster>,
}

/// What a device says of itself. Its texts may hold any character.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeviceEntry {
    /// Its id in the milestone.
    pub node: String,
    /// Its name.
    pub name: String,
    /// Its vault's name.
    pub vault: String,
    /// Its client's release.
    pub version: String,
    /// Unix milliseconds, or 0.
    pub last_connected: i64,
    /// Whether the lock lets it in.
    pub accepted: bool,
    /// Whether it is this one.
    pub this_device: bool,
}

/// Makes every device encrypt the names of hidden files. Official peers before 1.0.33 can then no longer sync.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct EncryptHiddenNamesRequest;

pub(crate) struct Members<'a> {
    pub guards: &'a Guards,
    pub peer: &'a Peer,
    pub rounds: &'a Rounds,
    pub observer: &'a Observer,
}

impl Members<'_> {
    pub async fn devices(&self, DevicesRequest { change }: DevicesRequest) -> Result<Devices, Error> {
        if let Some(peers) = self.peer.remote().peers().filter(|_| change.is_none()) {
            let room = Some(peers.look_around(self.rounds.access()).await?);
            return Ok(Devices { locked: false, devices: Vec::new(), room });
        }
        let milestone = match change {
            None => self.peer.remote().control_docs().await?.milestone.unwrap_or_default(),
            Some(change) => {
                self.rounds.ensure_writable()?;
                let _lock = self.rounds.lock().await;
                self.guards.admit()?;
                // State from a database that has since been replaced is not fit to merge, whoever says so.
                self.peer.connect(Access::Read, self.rounds.now_ms()).await?;
                self.peer.announce(Some(change), self.rounds.now_ms()).await?
            }
        };
        Ok(self.devices_in(&milestone))
    }

    pub async fn forget(&self, ForgetRequest { device }: ForgetRequest) -> Result<Devices, Error> {
        self.peer.remote().server()?;
        self.rounds.ensure_writable()?;
        let _lock = self.rounds.lock().await;
        let round = self.rounds.begin(self.observer).await?;
        let listed = self.devices_in(&round.session().control.milestone.clone().unwrap_or_default());
        let milestone = self.peer.forget(retired(&listed.devices, device.trim())?).await?;
        Ok(self.devices_in(&milestone))
    }

    pub async fn encrypt_hidden_names(&self, _: EncryptHiddenNamesRequest) -> Result<(), Error> {
        self.rounds.ensure_writable()?;
        let _lock = self.rounds.lock().await;
        let round = self.rounds.begin(self.observer).await?;
        let format = round.session().codec.format();
        if round.session().control.info.is_bucket {
            return Err(Error::Precondition("a bucket's encryption already covers every name".to_owned()));
        }
        if !(format.encrypt && format.obfuscate && format.cipher == codec::Cipher::V2) {
            return Err(Error::Precondition(
                "only a database with V2 encryption and path obfuscation can hide names".to_owned(),
            ));
        }
        Ok(self.peer.encrypt_hidden_names(self.rounds.now_ms()).await?)
    }

    fn devices_in(&self, milestone: &Milestone) -> Devices {
        let nodes: BTreeSet<_> = milestone.node_info.keys().chain(&milestone.accepted_nodes).collect();
        let entry = |node: &String| {
            let info = milestone.node_info.get(node).cloned().unwrap_or_default();
            DeviceEntry {
                node: node.clone(),
                name: info.device_name,
                vault: info.vault_name,
                version: info.plugin_version.trim_start_matches("livesync/").to_owned(),
                last_connected: info.last_connected,
                accepted: milestone.accepted_nodes.contains(node),
                this_device: *node == self.peer.device().node,
            }
        };
        let mut devices: Vec<_> = nodes.into_iter().map(entry).collect();
        devices.sort_by_key(|device| Reverse(device.last_connected));
        Devices { locked: milestone.locked, devices, room: None }
    }
}

/// The one other node that `typed` names. A device gets a new id each time that it is set up, so names repeat.
fn retired<'a>(devices: &'a [DeviceEntry], typed: &str) -> Result<&'a str, Error> {
    let is_an_id = devices.iter().any(|device| device.node == typed);
    let is_named = |device: &&DeviceEntry| match is_an_id {
        true => device.node == typed,
        false => !typed.is_empty() && device.name.trim().to_lowercase() == typed.to_lowercase(),
    };
    let named = || devices.iter().filter(is_named);
    let others: Vec<_> =
        named().filter(|device| !device.this_device).map(|device| &device.node[..]).collect();
    match others[..] {
        [node] => Ok(node),
        [] if named().next().is_some() => Err(Error::Usage(format!("{typed} is this device"))),
        [] => Err(Error::NotFound(format!("the database lists no device {typed}"))),
        _ => Err(Error::Usage(format!(
            "several devices are called {typed}; give one of the ids {}",
            others.join(", ")
        ))),
    }
}
