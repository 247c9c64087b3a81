use std::io::Read;

use base64_simd::STANDARD as BASE64;
use datastructure::limits::PIECE_BYTES;
use flate2::Compression;
use flate2::bufread::{DeflateDecoder, DeflateEncoder};

use crate::DecodeError;
use crate::text::utf16_len;

const MARK: &str = "\u{0E}LZ\u{1D}";
/// Follows the mark when the piece is Base64, and its decoded bytes were deflated.
const BINARY: &str = "~";

/// The stored form of a piece.
pub(crate) fn compress(piece: String, enabled: bool) -> String {
    // Stored as it is, such a piece would be mistaken for a compressed one.
    let must_wrap = piece.starts_with(MARK);
    // Official peers drop a BOM from the start of what they inflate.
    if !must_wrap && (!enabled || piece.is_empty() || piece.starts_with('\u{FEFF}')) {
        return piece;
    }
    // The decoder accepts only canonical Base64, so encoding these bytes gives back the same piece.
    let binary = BASE64.decode_to_vec(&piece).ok();
    let source = binary.as_deref().unwrap_or(piece.as_bytes());
    let mut deflated = Vec::new();
    DeflateEncoder::new(source, Compression::new(4))
        .read_to_end(&mut deflated)
        .expect("deflating from memory into memory cannot fail");
    let mut stored = [MARK, if binary.is_some() { BINARY } else { "" }].concat();
    BASE64.encode_append(deflated, &mut stored);
    if must_wrap || stored.len() < utf16_len(&piece) { stored } else { piece }
}

/// The inverse of [`compress`].
pub(crate) fn decompress(stored: String) -> Result<String, DecodeError> {
    const DAMAGED: DecodeError = DecodeError::Malformed("its compressed data is damaged");

    let Some(body) = stored.strip_prefix(MARK) else { return Ok(stored) };
    if body.is_empty() {
        return Ok(String::new());
    }
    let binary = body.strip_prefix(BINARY);
    let deflated = BASE64.decode_to_vec(binary.unwrap_or(body)).map_err(|_| DAMAGED)?;
    let limit = if binary.is_some() { PIECE_BYTES / 4 * 3 } else { PIECE_BYTES };
    let mut bytes = Vec::new();
    DeflateDecoder::new(&deflated[..]).take(limit as u64 + 1).read_to_end(&mut bytes).map_err(|_| DAMAGED)?;
    if bytes.len() > limit {
        Err(DecodeError::PieceTooLarge)
    } else if binary.is_some() {
        Ok(BASE64.encode_to_string(bytes))
    } else {
        String::from_utf8(bytes).map_err(|_| DAMAGED)
    }
}
