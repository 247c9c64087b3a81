use serde::{Deserialize, Serialize};

/// How a whole database is copied. Neither method ever falls back to the other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FetchMethod {
    /// Fast Fetch, which stops at a document that it cannot decode.
    #[default]
    Fast,
    /// Ordinary replication, which sets such a document aside.
    Standard,
}
