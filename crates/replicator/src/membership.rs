use codec::Format;
use datastructure::{DocId, Rev};
use ring::rand::{SecureRandom, SystemRandom};
use serde::{Deserialize, Serialize};

use crate::Error;

/// What a device remembers of the database that it has joined.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Membership {
    /// Which database it is.
    pub identity: Identity,
    /// How it is written.
    pub format: Format,
    /// A digest of the secrets that were proved against its documents, once there were documents to try.
    pub proof: Option<String>,
    /// The count last written to this device's marker on the server. A restored backup has a lower one.
    pub marker: Option<u64>,
    /// Set while the marker is being moved on. It tells this device's own unconfirmed write from a copy's.
    pub marker_token: Option<u32>,
    /// The last revisions that it saw while it only read. A restored backup lacks them.
    #[serde(default)]
    pub witnesses: Vec<(DocId, Rev)>,
}

impl Membership {
    /// That of a device which has yet to sync.
    pub fn new(identity: Identity, format: Format, proof: Option<String>) -> Self {
        Self { identity, format, proof, marker: None, marker_token: None, witnesses: Vec::new() }
    }
}

/// What changes when a database is rebuilt or re-created. A part is absent until some peer has supplied it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    /// The salt, in Base64.
    pub salt: Option<String>,
    /// The milestone's `created`.
    pub created: Option<i64>,
    /// The server's `instance_start_time`.
    pub started: Option<String>,
}

impl Identity {
    /// Whether `current` is still this database. It may have gained a part, but not lost or changed one.
    pub fn continues_as(&self, current: &Self) -> bool {
        fn kept<T: PartialEq>(old: &Option<T>, new: &Option<T>) -> bool {
            old.is_none() || old == new
        }
        kept(&self.salt, &current.salt)
            && kept(&self.created, &current.created)
            && kept(&self.started, &current.started)
    }
}

/// How this device appears to the others.
#[derive(Clone, Debug)]
pub struct Device {
    /// Its id in the milestone.
    pub node: String,
    /// Its name.
    pub name: String,
    /// The name of its vault.
    pub vault: String,
}

impl Device {
    /// A node id as official peers make them: ten random base-36 digits.
    pub fn new_node_id() -> Result<String, Error> {
        Ok(random::<10>()?.iter().filter_map(|byte| char::from_digit(u32::from(*byte) % 36, 36)).collect())
    }

    /// The `_local` document that only this device writes.
    pub(crate) fn marker_id(&self) -> String {
        format!("_local/livesync-marker-{}", self.node)
    }
}

pub(crate) fn random<const N: usize>() -> Result<[u8; N], Error> {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).map_err(|_| Error::Random)?;
    Ok(bytes)
}
