//! Three-way merges that decline rather than guess.
//!
//! This crate owns the merging of bytes: Markdown and plain text by whole hunks, JSON and canvas files by
//! structure. Finding the base, ordering the two sides and keeping a conflict are left to its caller.
//!
//! ```
//! let base = b"milk\neggs\n";
//! let merged = merge::merge("List.md", base, b"oat milk\neggs\n", b"milk\neggs\ntea\n");
//! assert_eq!(merged.as_deref(), Ok(&b"oat milk\neggs\ntea\n"[..]));
//!
//! let clash = merge::merge("List.md", base, b"oat milk\neggs\n", b"soy milk\neggs\n");
//! assert_eq!(clash, Err(merge::Declined::Overlap));
//! ```

mod json;
mod text;
mod unified;

pub use unified::diff;

/// Why a person has to decide. No variant holds any content.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Declined {
    /// See [`is_mergeable`].
    #[error("files of this type are not merged")]
    UnsupportedType,
    /// One of the three versions is not text.
    #[error("one version is not UTF-8")]
    NotUtf8,
    /// Both sides changed the same lines or the same value, or one removed what the other changed.
    #[error("both sides changed the same part")]
    Overlap,
    /// The merged front matter would repeat a key, or lose a side's addition to the body.
    #[error("the changes to the front matter do not fit together")]
    FrontMatter,
    /// One of the three versions does not parse, or repeats a key within an object.
    #[error("one version is not valid JSON, or repeats a key")]
    InvalidJson,
    /// One of the three versions nests more than [`MAX_JSON_DEPTH`] deep.
    #[error("one version nests more than {MAX_JSON_DEPTH} levels deep")]
    TooDeep,
    /// One side removed a card of a canvas to which the other drew an edge.
    #[error("one side removed a card that the other connected")]
    DanglingEdge,
}

/// How deep the JSON to be merged may nest.
pub const MAX_JSON_DEPTH: usize = 128;

/// Applies the changes of both sides to their common ancestor.
///
/// The result depends only on the arguments. Where both sides inserted at one place, `ours` comes first.
///
/// Merging a result with either of its sides again normally leaves it as it is. It may decline where one side
/// deleted lines right beside the other's additions, which looks like an edit against a deletion. It may give
/// another text where a side deleted blank lines, since nothing tells one blank line from the next.
pub fn merge(path: &str, base: &[u8], ours: &[u8], theirs: &[u8]) -> Result<Vec<u8>, Declined> {
    let kind = Kind::of(path).ok_or(Declined::UnsupportedType)?;
    let [base, ours, theirs] =
        [base, ours, theirs].map(|bytes| str::from_utf8(bytes).map_err(|_| Declined::NotUtf8));
    let versions = [base?, ours?, theirs?];
    let merged = match kind {
        Kind::Text => text::merge(versions),
        Kind::Json => json::merge(versions, json::Dialect::Plain),
        Kind::Canvas => json::merge(versions, json::Dialect::Canvas),
    };
    merged.map(String::into_bytes)
}

/// Whether the name ends in `.md`, `.txt`, `.json` or `.canvas`, in any letter case.
pub fn is_mergeable(path: &str) -> bool {
    Kind::of(path).is_some()
}

enum Kind {
    Text,
    Json,
    Canvas,
}

impl Kind {
    fn of(path: &str) -> Option<Self> {
        match path.rsplit_once('.')?.1.to_ascii_lowercase().as_str() {
            "md" | "txt" => Some(Self::Text),
            "json" => Some(Self::Json),
            "canvas" => Some(Self::Canvas),
            _ => None,
        }
    }
}

/// The side to keep when at most one of them made a change, or both made the same.
fn changed_side<T: PartialEq>([base, ours, theirs]: [T; 3]) -> Option<T> {
    if ours == theirs || theirs == base { Some(ours) } else { (ours == base).then_some(theirs) }
}
