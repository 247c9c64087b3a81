//! The control documents, in which peers record how they share a database. Each keeps the fields that it does not know.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Fields;
use crate::entry::{null_as_default, whole_number};

/// The names that a version 13 database can list in [`VersionInfo::used_features`].
pub mod feature {
    /// The metadata of hidden and customisation files may be encrypted.
    pub const ENCRYPTED_INTERNAL_METADATA: &str = "encrypted-internal-metadata-v1";
    /// Paths are normalised to NFC before their ids are derived.
    pub const NFC_PATH_IDENTITY: &str = "nfc-path-identity-v1";
    /// Ids come from a key of their own, not from the passphrase.
    pub const INDEPENDENT_ID_DERIVATION: &str = "independent-id-derivation-v1";
    /// Every feature that this crate knows.
    pub const ALL: [&str; 3] = [ENCRYPTED_INTERNAL_METADATA, NFC_PATH_IDENTITY, INDEPENDENT_ID_DERIVATION];
}

/// The version document, [`DocId::VERSION`](crate::DocId::VERSION).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct VersionInfo {
    /// The database's version: 12, or 13 if it lists features.
    pub version: u64,
    /// The features that a client must support before it reads or writes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub used_features: Option<Vec<String>>,
    /// `type`, `_rev` and whatever later releases add.
    #[serde(flatten)]
    pub unknown: Fields,
}

/// The protocol version and the salt, [`DocId::SYNC_PARAMETERS`](crate::DocId::SYNC_PARAMETERS).
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SyncParameters {
    /// The protocol version, which is 2 in every current database.
    #[serde(rename = "protocolVersion")]
    pub protocol_version: u64,
    /// Base64 of 32 bytes, or empty until a peer has chosen it. No V2 data can be decrypted without it.
    #[serde(rename = "pbkdf2salt")]
    pub salt: String,
    /// `type`, `_rev` and whatever later releases add.
    #[serde(flatten)]
    pub unknown: Fields,
}

/// The lock, the devices and their settings, [`DocId::MILESTONE`](crate::DocId::MILESTONE).
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Milestone {
    /// When the database was created, in Unix milliseconds. A rebuild changes it.
    #[serde(deserialize_with = "whole_number")]
    pub created: i64,
    /// Whether only the accepted nodes may sync.
    #[serde(deserialize_with = "null_as_default")]
    pub locked: bool,
    /// The nodes that may sync while the database is locked.
    #[serde(deserialize_with = "null_as_default")]
    pub accepted_nodes: Vec<String>,
    /// The chunk formats that each node reads.
    #[serde(deserialize_with = "null_as_default")]
    pub node_chunk_info: BTreeMap<String, ChunkVersions>,
    /// Each node's name, release and progress.
    #[serde(deserialize_with = "null_as_default")]
    pub node_info: BTreeMap<String, NodeInfo>,
    /// Each node's settings, and under [`Self::PREFERRED`] those that all must follow.
    #[serde(deserialize_with = "null_as_default")]
    pub tweak_values: BTreeMap<String, Fields>,
    /// `type`, `cleaned`, `_rev` and whatever later releases add.
    #[serde(flatten)]
    pub unknown: Fields,
}

impl Milestone {
    /// The key in [`Self::tweak_values`] of the settings that every node is compared with.
    pub const PREFERRED: &str = "PREFERRED";

    /// The settings that every node is compared with, once a node has supplied them.
    pub fn preferred(&self) -> Option<&Fields> {
        self.tweak_values.get(Self::PREFERRED)
    }

    /// Removes every entry of `node`, and tells whether it had any.
    pub fn forget(&mut self, node: &str) -> bool {
        let before = self.clone();
        self.accepted_nodes.retain(|accepted| accepted != node);
        self.node_chunk_info.remove(node);
        self.node_info.remove(node);
        self.tweak_values.retain(|key, _| key != node || key == Self::PREFERRED);
        *self != before
    }

    /// Whether the lock keeps `node` out.
    pub fn locks_out(&self, node: &str) -> bool {
        self.locked && !self.accepted_nodes.iter().any(|accepted| accepted == node)
    }
}

/// The range of chunk formats that a node reads.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ChunkVersions {
    /// The oldest format that it reads.
    pub min: i64,
    /// The newest format that it reads.
    pub max: i64,
    /// The format that it writes.
    pub current: i64,
    /// Whatever later releases add.
    #[serde(flatten)]
    pub unknown: Fields,
}

/// A node's entry in the milestone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeInfo {
    /// The name that its user gave it.
    #[serde(deserialize_with = "null_as_default")]
    pub device_name: String,
    /// The name of its vault.
    #[serde(deserialize_with = "null_as_default")]
    pub vault_name: String,
    /// The release of Obsidian, or of another host.
    #[serde(deserialize_with = "null_as_default")]
    pub app_version: String,
    /// The release of the client.
    #[serde(deserialize_with = "null_as_default")]
    pub plugin_version: String,
    /// The server's `update_seq` when it last connected. Only garbage collection reads it.
    pub progress: Value,
    /// When it last connected, in Unix milliseconds.
    #[serde(deserialize_with = "whole_number")]
    pub last_connected: i64,
    /// `platform` and whatever later releases add.
    #[serde(flatten)]
    pub unknown: Fields,
}
