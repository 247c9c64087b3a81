//! Three-way merges that decline rather than guess.
//!
//! This crate owns the merging of bytes: front matter by property, Markdown and plain text by line and word, JSON
//! and canvas files by structure. Finding the base and keeping a conflict are left to its caller.
//!
//! ```
//! let base = b"milk\neggs\n";
//! let merged = merge::merge("List.md", base, b"oat milk\neggs\n", b"milk\neggs\ntea\n");
//! assert_eq!(merged.as_deref(), Ok(&b"oat milk\neggs\ntea\n"[..]));
//!
//! let clash = merge::merge("List.md", base, b"oat milk\neggs\n", b"soy milk\neggs\n");
//! assert_eq!(clash, Err(merge::Declined::Overlap));
//! ```

mod front_matter;
mod json;
mod keyed;
mod markers;
mod text;
mod unified;

pub use markers::Markers;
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
    /// Both sides moved one thing to different places, or one moved what the other removed.
    #[error("both sides moved or removed the same part")]
    Moved,
    /// A line would end up outside the list item, table, quote or fence in which it was written, or inside another.
    #[error("the changes together would alter the structure of the note")]
    Structure,
    /// Both sides changed the front matter, and it is not a plain YAML mapping or would not remain one.
    #[error("the changes to the front matter do not fit together")]
    FrontMatter,
    /// One of the three versions does not parse, or repeats a key within an object.
    #[error("one version is not valid JSON, or repeats a key")]
    InvalidJson,
    /// One of the three versions nests more than [`MAX_DEPTH`] deep.
    #[error("one version nests more than {MAX_DEPTH} levels deep")]
    TooDeep,
    /// A note is past [`MAX_TEXT_BYTES`] or [`MAX_TEXT_LINES`], or comparing its versions would take too much work.
    #[error("the note or its changes are too large to merge")]
    TooLarge,
    /// One side removed a card of a canvas to which the other drew an edge.
    #[error("one side removed a card that the other connected")]
    DanglingEdge,
}

/// How deep JSON, lists and quotes may nest.
pub const MAX_DEPTH: usize = 128;

/// The size of the largest note that is merged.
pub const MAX_TEXT_BYTES: usize = 16 << 20;

/// How many lines a note may have to be merged.
pub const MAX_TEXT_LINES: usize = 250_000;

/// Applies the changes of both sides to their common ancestor.
///
/// The result depends only on the arguments, and not on which side is `ours`. Where there is no ancestor, an
/// empty `base` lets an empty side yield to the other.
pub fn merge(path: &str, base: &[u8], ours: &[u8], theirs: &[u8]) -> Result<Vec<u8>, Declined> {
    merge_on(Base::Written, path, [base, ours, theirs])
}

/// Like [`merge`], for histories that cross: `base` was made by merging several common ancestors, or the result
/// is to be such a base.
///
/// Devices that merge the same insertions in different orders end up with neighbouring lines in different orders.
/// [`merge`] has to take that for moves, and declines if they clash. This takes either side's order for lines
/// with no blank line or heading between them, and keeps each new line below all that its writer saw above it.
pub fn merge_crossed(path: &str, base: &[u8], ours: &[u8], theirs: &[u8]) -> Result<Vec<u8>, Declined> {
    merge_on(Base::Merged, path, [base, ours, theirs])
}

/// Where a base came from.
#[derive(Clone, Copy, PartialEq)]
enum Base {
    Written,
    Merged,
}

fn merge_on(origin: Base, path: &str, mut versions: [&[u8]; 3]) -> Result<Vec<u8>, Declined> {
    let kind = Kind::of(path).ok_or(Declined::UnsupportedType)?;
    // From here on the sides are told apart by their content, so every device reaches the same bytes.
    versions[1..].sort_unstable();
    if let [b"", b"", only_content] = versions {
        return Ok(only_content.to_vec());
    }
    let [base, ours, theirs] = versions.map(|bytes| str::from_utf8(bytes).map_err(|_| Declined::NotUtf8));
    let versions = [base?, ours?, theirs?];
    let merged = match kind {
        Kind::Text => text::merge(versions, origin),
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
