use std::borrow::Borrow;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

macro_rules! text_id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(Arc<str>);

        impl $name {
            /// Wraps an id, exactly as the database has it.
            pub fn new(id: impl Into<Arc<str>>) -> Self {
                Self(id.into())
            }

            /// The id, exactly as the database has it.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.0)
            }
        }
    };
}

text_id! {
    /// The `_id` of any document.
    DocId
}

text_id! {
    /// The content-derived id of a chunk. It is opaque to a reader.
    ChunkId
}

impl DocId {
    /// The version document. The misspelling is upstream's.
    pub const VERSION: &str = "obsydian_livesync_version";
    /// The plug-in's passphrase test.
    pub const SYNC_INFO: &str = "syncinfo";
    /// The protocol version and the salt.
    pub const SYNC_PARAMETERS: &str = "_local/obsidian_livesync_sync_parameters";
    /// The lock, the devices and the shared settings. The misspelling is upstream's.
    pub const MILESTONE: &str = "_local/obsydian_livesync_milestone";

    /// What kind of document this id names.
    pub fn family(&self) -> Family {
        match self.as_str() {
            Self::VERSION | Self::SYNC_INFO => Family::Control,
            id if id.starts_with("h:") => Family::Chunk,
            id if id.starts_with("_local/") => Family::Local,
            id if id.starts_with("_design/") => Family::Design,
            id => Family::Metadata(Namespace::split(id).0),
        }
    }

    /// Whether the id hides its path behind a hash.
    pub fn is_obfuscated(&self) -> bool {
        Namespace::split(self.as_str()).1.starts_with("f:")
    }
}

impl From<ChunkId> for DocId {
    fn from(id: ChunkId) -> Self {
        Self(id.0)
    }
}

impl From<DocId> for ChunkId {
    fn from(id: DocId) -> Self {
        Self(id.0)
    }
}

/// The kind of a document, as far as its id shows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// A file's metadata.
    Metadata(Namespace),
    /// A piece of content: `h:`, or `h:+` under encryption.
    Chunk,
    /// The version document or `syncinfo`.
    Control,
    /// A `_local` document, which does not replicate.
    Local,
    /// A `_design` document, which LiveSync ignores.
    Design,
}

/// The plug-in feature that a file belongs to. Its prefix begins both the path and the id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Namespace {
    /// An ordinary vault file, with no prefix.
    Vault,
    /// Hidden File Sync: `i:`.
    Hidden,
    /// Customisation Sync: `ix:`.
    Customisation,
    /// The obsolete plug-in store: `ps:`.
    PluginStore,
}

impl Namespace {
    /// Every namespace.
    pub const ALL: [Self; 4] = [Self::Vault, Self::Hidden, Self::Customisation, Self::PluginStore];

    /// The prefix of the path and of the id.
    pub fn prefix(self) -> &'static str {
        match self {
            Self::Vault => "",
            Self::Hidden => "i:",
            Self::Customisation => "ix:",
            Self::PluginStore => "ps:",
        }
    }

    /// Takes the prefix off a path or id. Any later colon is part of the name.
    pub fn split(prefixed: &str) -> (Self, &str) {
        [Self::Hidden, Self::Customisation, Self::PluginStore]
            .into_iter()
            .find_map(|namespace| Some((namespace, prefixed.strip_prefix(namespace.prefix())?)))
            .unwrap_or((Self::Vault, prefixed))
    }
}
