//! The methods that peers call on each other, and the JSON of their arguments and answers.

use datastructure::{DocId, RemoteDoc, Rev};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

pub const AUTHORISE: &str = "legacy/!reqAuth";
pub const TWEAKS: &str = "legacy/getTweakSettings";
pub const SYNC: &str = "legacy/reqSync";
pub const PROGRESS: &str = "legacy/onProgress";
pub const PROGRESS_ACKNOWLEDGED: &str = "legacy/onProgressAcknowledged";
pub const IS_BROADCASTING: &str = "legacy/getIsBroadcasting";
pub const START_BROADCASTING: &str = "legacy/requestBroadcasting";
pub const INFO: &str = "db.info";
pub const GET: &str = "db.get";
pub const PUT: &str = "db.put";
pub const CHANGES: &str = "db.changes";
pub const BULK_GET: &str = "db.bulkGet";

/// The message by which peers know that a document does not exist.
pub const MISSING: &str = "missing";
pub const MARK_PREFIX: &str = "_local/replication-checkpoint-mark-";

pub fn raw(value: &impl Serialize) -> Box<RawValue> {
    serde_json::value::to_raw_value(value).expect("these types have only text for keys")
}

#[derive(Serialize, Deserialize)]
pub struct Info {
    pub db_name: String,
    pub update_seq: u64,
    /// Only this client sends it: whether the peer is here for one sync, and will ask to be pulled from before it leaves.
    #[serde(default)]
    pub visiting: Option<bool>,
}

#[derive(Serialize, Deserialize)]
pub struct Page {
    pub results: Vec<Change>,
    pub last_seq: u64,
    /// Only this client sends it. It saves asking for the empty page that ends a pull.
    #[serde(default)]
    pub is_last: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Change {
    pub id: DocId,
    pub changes: Vec<Leaf>,
    pub seq: u64,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub deleted: bool,
    /// Only this client sends it: the size of the leaves, by which a puller fills its requests.
    #[serde(default)]
    pub bytes: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub struct Leaf {
    pub rev: Rev,
}

#[derive(Serialize, Deserialize)]
pub struct BulkGet {
    pub docs: Vec<Wanted>,
    #[serde(default)]
    pub revs: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Wanted {
    pub id: DocId,
    /// Without one, the winner.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rev: Option<Rev>,
}

#[derive(Serialize, Deserialize)]
pub struct Fetched {
    pub results: Vec<Outcomes>,
}

#[derive(Serialize, Deserialize)]
pub struct Outcomes {
    pub id: DocId,
    pub docs: Vec<Outcome>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Outcome {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ok: Option<RemoteDoc>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub missing: Option<Value>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<Value>,
}

impl Fetched {
    pub fn into_docs(self) -> impl Iterator<Item = RemoteDoc> {
        self.results.into_iter().flat_map(|outcomes| outcomes.docs).filter_map(|outcome| outcome.ok)
    }
}
