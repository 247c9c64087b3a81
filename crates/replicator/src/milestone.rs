//! Writing the milestone. CouchDB lets the last write of a `_local` document win, so a write can erase a
//! concurrent lock: write rarely, read just before, and check after.

use codec::Format;
use datastructure::{ChunkVersions, DocId, Milestone};
use serde::{Deserialize, Serialize};

use crate::control::{get, of_type, put};
use crate::ports::DatabaseInfo;
use crate::{Central, ControlDocs, Device, Error};

/// The oldest and the newest chunk format that every current peer claims.
const CHUNK_VERSIONS: (i64, i64) = (0, 2400);
const CURRENT_CHUNK_VERSION: i64 = 2;
const REFRESH_MS: i64 = 60 * 60 * 1000;
/// Each write of a bucket's milestone can erase a lock, on the servers that ignore conditions.
const BUCKET_REFRESH_MS: i64 = 24 * REFRESH_MS;
const ATTEMPTS: usize = 3;

/// A change to who may sync.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LockChange {
    /// Only this device may.
    Lock,
    /// Every device may.
    Unlock,
    /// This device may too.
    MarkResolved,
}

impl LockChange {
    fn apply(self, milestone: &mut Milestone, node: &str) {
        if self != Self::MarkResolved {
            milestone.locked = self == Self::Lock;
            milestone.accepted_nodes.clear();
        }
        if !milestone.accepted_nodes.iter().any(|accepted| accepted == node) {
            milestone.accepted_nodes.push(node.to_owned());
        }
    }
}

/// The chunk formats that this device claims.
pub(crate) fn chunk_versions(format: &Format, is_bucket: bool) -> ChunkVersions {
    let (min, max) = CHUNK_VERSIONS;
    match is_bucket {
        true => crate::bucket::milestone::chunk_versions(format),
        false => ChunkVersions { min, max, current: CURRENT_CHUNK_VERSION, ..ChunkVersions::default() },
    }
}

/// Removes another node's entries, and returns the milestone once it reads back without them.
pub(crate) async fn forget(central: &dyn Central, node: &str) -> Result<Milestone, Error> {
    for _ in 0..=ATTEMPTS {
        let mut milestone: Milestone = get(central, DocId::MILESTONE).await?.unwrap_or_default();
        if !milestone.forget(node) {
            return Ok(milestone);
        }
        put(central, DocId::MILESTONE, &milestone).await?;
    }
    Err(Error::Raced("milestone"))
}

/// This device's entries in the milestone.
pub(crate) struct NodeEntry<'a> {
    pub device: &'a Device,
    pub format: &'a Format,
    pub now_ms: i64,
}

impl NodeEntry<'_> {
    /// Whether the entries are missing, as after a user has removed them, or stale.
    pub fn is_due(&self, control: &ControlDocs) -> bool {
        let refresh_ms = if control.info.is_bucket { BUCKET_REFRESH_MS } else { REFRESH_MS };
        let entry = control.milestone.as_ref().filter(|milestone| milestone.preferred().is_some());
        entry.and_then(|milestone| milestone.node_info.get(&self.device.node)).is_none_or(|entry| {
            entry.device_name != self.device.name
                || self.now_ms.abs_diff(entry.last_connected) > refresh_ms as u64
        })
    }

    /// Writes the entries, with a change to the lock if one is given.
    pub async fn write(&self, central: &dyn Central, change: Option<LockChange>) -> Result<Milestone, Error> {
        let node = &self.device.node;
        let (info, mut current) =
            tokio::try_join!(central.info(), get::<Milestone>(central, DocId::MILESTONE))?;
        for _ in 0..ATTEMPTS {
            let mut wanted = current.unwrap_or_else(|| self.first_milestone());
            self.enter(&mut wanted, &info);
            if let Some(change) = change {
                change.apply(&mut wanted, node);
            }
            put(central, DocId::MILESTONE, &wanted).await?;
            current = get(central, DocId::MILESTONE).await?;
            let is_as_wanted = |read: &mut Milestone| {
                let has_the_change =
                    (read.locked, &read.accepted_nodes) == (wanted.locked, &wanted.accepted_nodes);
                read.node_info.get(node) == wanted.node_info.get(node) && (change.is_none() || has_the_change)
            };
            if let Some(milestone) = current.take_if(is_as_wanted) {
                return Ok(milestone);
            }
        }
        Err(Error::Raced("milestone"))
    }

    /// That of a new database, without the entries.
    pub fn first_milestone(&self) -> Milestone {
        Milestone {
            created: self.now_ms,
            accepted_nodes: vec![self.device.node.clone()],
            unknown: of_type("milestoneinfo"),
            ..Milestone::default()
        }
    }

    pub fn enter(&self, milestone: &mut Milestone, info: &DatabaseInfo) {
        let Device { node, name, vault } = self.device;
        milestone.node_chunk_info.insert(node.clone(), chunk_versions(self.format, info.is_bucket));
        milestone.tweak_values.insert(node.clone(), self.format.to_tweaks());
        milestone
            .tweak_values
            .entry(Milestone::PREFERRED.to_owned())
            .or_insert_with(|| self.format.to_tweaks());

        let entry = milestone.node_info.entry(node.clone()).or_default();
        (entry.device_name, entry.vault_name) = (name.clone(), vault.clone());
        entry.app_version = "livesync".to_owned();
        // The plug-in would compare a bare version number with its own, and call this device outdated.
        entry.plugin_version = concat!("livesync/", env!("CARGO_PKG_VERSION")).to_owned();
        entry.progress = info.update_seq.as_str().into();
        entry.last_connected = self.now_ms;
        entry.unknown.insert("platform".to_owned(), std::env::consts::OS.into());
    }
}
