use std::borrow::Borrow;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::Namespace;

/// A relative, `/`-separated path that cannot name anything outside a vault.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct VaultPath(Arc<str>);

/// Why a text is not a valid [`VaultPath`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PathError {
    /// It begins with `/`.
    #[error("the path is absolute")]
    Absolute,
    /// A segment is empty, `.` or `..`.
    #[error("the path has an empty, `.` or `..` segment")]
    Traversal,
    /// It has a character that every peer refuses or rewrites.
    #[error("the name has a backslash or a control character, which LiveSync cannot sync")]
    ForbiddenCharacter,
}

impl VaultPath {
    /// Checks a path from any source. Nothing is normalised.
    pub fn new(path: &str) -> Result<Self, PathError> {
        if path.starts_with('/') {
            Err(PathError::Absolute)
        } else if path.split('/').any(|segment| matches!(segment, "" | "." | "..")) {
            Err(PathError::Traversal)
        } else if path.bytes().any(|byte| byte == b'\\' || byte.is_ascii_control()) {
            Err(PathError::ForbiddenCharacter)
        } else {
            Ok(Self(path.into()))
        }
    }

    /// The path, with no namespace prefix.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Hidden File Sync owns the paths that begin with a dot.
    pub fn namespace(&self) -> Namespace {
        if self.0.starts_with('.') { Namespace::Hidden } else { Namespace::Vault }
    }

    /// The path as metadata records it.
    pub fn prefixed(&self) -> String {
        [self.namespace().prefix(), self.as_str()].concat()
    }

    /// The folders that hold this path, outermost first.
    pub fn folders(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.0.match_indices('/').map(|(slash, _)| &self.0[..slash])
    }

    /// Whether this is `folder` or lies below it.
    pub fn is_within(&self, folder: &str) -> bool {
        self.0.strip_prefix(folder).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }
}

impl TryFrom<String> for VaultPath {
    type Error = PathError;

    fn try_from(path: String) -> Result<Self, PathError> {
        Self::new(&path)
    }
}

impl Borrow<str> for VaultPath {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for VaultPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
