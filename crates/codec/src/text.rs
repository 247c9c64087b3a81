//! JavaScript's ways of measuring and writing text, which the wire format depends on.

/// The length of a string in JavaScript, which counts UTF-16 units.
pub(crate) fn utf16_len(text: &str) -> usize {
    if text.is_ascii() {
        return text.len();
    }
    text.chars().count() + text.bytes().filter(|&byte| byte >= 0xF0).count()
}

pub(crate) fn base36(mut number: u64) -> String {
    let mut digits = Vec::with_capacity(13);
    loop {
        digits.push(b"0123456789abcdefghijklmnopqrstuvwxyz"[(number % 36) as usize]);
        number /= 36;
        if number == 0 {
            return digits.into_iter().rev().map(char::from).collect();
        }
    }
}

pub(crate) fn signed_base36(number: i64) -> String {
    format!("{}{}", if number < 0 { "-" } else { "" }, base36(number.unsigned_abs()))
}

/// Appends the bytes of legacy "mapped binary", which has one character for each.
pub(crate) fn unmap(text: &str, out: &mut Vec<u8>) -> Option<()> {
    for character in text.chars() {
        out.push(match u32::from(character) {
            literal @ 0x26..=0x7E => literal as u8,
            shifted @ 0xC0..=0x1BF => (shifted - 0xC0) as u8,
            _ => return None,
        });
    }
    Some(())
}
