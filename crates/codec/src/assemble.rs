use base64_simd::STANDARD as BASE64;
use datastructure::{ContentKind, Metadata};
use serde_json::Value;

use crate::content_kind;
use crate::text::{unmap, utf16_len};

/// The byte order mark in UTF-8, for [`Assembled::LacksBom`].
pub const BOM: &[u8] = b"\xEF\xBB\xBF";

/// Turns a file's pieces back into its bytes, one piece at a time.
#[derive(Debug)]
pub struct Assembler {
    encoding: Encoding,
    /// The size in the metadata, or 0 if the writer did not record one.
    expected: u64,
    written: u64,
    /// The length of a text so far, in characters and in UTF-16 units. Some tools record one of these as the size.
    characters: [u64; 2],
    starts_with_bom: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Encoding {
    Text,
    /// Either `Base64` or `Mapped`; the first piece decides.
    Binary,
    Base64,
    Mapped,
}

/// The result of assembling a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Assembled {
    /// The whole file.
    Complete,
    /// The file without its first three bytes, a [`BOM`] that an old splitter dropped. Put it in front.
    LacksBom,
}

/// Why a file cannot be assembled from its pieces.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AssembleError {
    /// A piece of a binary file cannot be decoded.
    #[error("a chunk of this binary file is not Base64")]
    InvalidPiece,
    /// The content is longer or shorter than the metadata says.
    #[error("the chunks do not add up to the file's recorded size of {expected} bytes")]
    WrongSize {
        /// The recorded size.
        expected: u64,
    },
}

impl Assembler {
    /// Like official peers, it takes the pieces for text if either the type or the suffix says so.
    pub fn new(metadata: &Metadata) -> Self {
        let is_text = [metadata.kind, content_kind(&metadata.path)].contains(&ContentKind::Text);
        let encoding = if is_text { Encoding::Text } else { Encoding::Binary };
        Self { encoding, expected: metadata.size, written: 0, characters: [0; 2], starts_with_bom: false }
    }

    /// Appends the bytes of the next piece to `out`, which the caller may empty between calls.
    pub fn push(&mut self, mut piece: &str, out: &mut Vec<u8>) -> Result<(), AssembleError> {
        if self.encoding == Encoding::Binary {
            (self.encoding, piece) =
                piece.strip_prefix('%').map_or((Encoding::Base64, piece), |rest| (Encoding::Mapped, rest));
        }
        let start = out.len();
        match self.encoding {
            Encoding::Text => {
                self.characters[0] += piece.chars().count() as u64;
                self.characters[1] += utf16_len(piece) as u64;
                out.extend_from_slice(piece.as_bytes())
            }
            Encoding::Mapped => unmap(piece, out).ok_or(AssembleError::InvalidPiece)?,
            Encoding::Binary | Encoding::Base64 => {
                BASE64.decode_append(piece, out).map_err(|_| AssembleError::InvalidPiece)?;
            }
        }
        self.starts_with_bom |= self.written == 0 && out[start..].starts_with(BOM);
        self.written += (out.len() - start) as u64;
        let least = if self.encoding == Encoding::Text { self.characters[0] } else { self.written };
        if self.expected != 0 && least > self.expected {
            return Err(AssembleError::WrongSize { expected: self.expected });
        }
        Ok(())
    }

    /// Checks the size, unless the metadata records none. That of a text may count characters instead of bytes.
    pub fn finish(self) -> Result<Assembled, AssembleError> {
        let may_lack_bom = self.encoding == Encoding::Text && !self.starts_with_bom;
        if [0, self.written, self.characters[0], self.characters[1]].contains(&self.expected) {
            Ok(Assembled::Complete)
        } else if may_lack_bom && self.written + BOM.len() as u64 == self.expected {
            Ok(Assembled::LacksBom)
        } else {
            Err(AssembleError::WrongSize { expected: self.expected })
        }
    }
}

/// The pieces that a legacy document holds itself. Any other kind has none, whatever stray `data` it carries.
pub fn inline_pieces(metadata: &Metadata) -> Vec<&str> {
    match (metadata.kind, metadata.unknown.get("data")) {
        (ContentKind::Legacy, Some(Value::String(piece))) => vec![piece],
        (ContentKind::Legacy, Some(Value::Array(pieces))) => {
            pieces.iter().filter_map(Value::as_str).collect()
        }
        _ => Vec::new(),
    }
}
