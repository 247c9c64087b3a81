use datastructure::FetchMethod;
use serde::{Deserialize, Serialize};

/// How to join a database from a folder that may already have files. The default loses nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Choices {
    /// What happens where a file and the database differ.
    pub prefer: Prefer,
    /// Whether files that the database lacks, or has as deleted, are removed. Otherwise they are uploaded.
    pub delete_extra: bool,
    /// How the database is copied.
    pub method: FetchMethod,
}

/// Which side wins where a file and the database differ.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Prefer {
    /// Neither: the file stays, as a conflict.
    #[default]
    Both,
    /// The later modification time.
    Newer,
    /// The database.
    Remote,
}
