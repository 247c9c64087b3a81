//! Upstream's own hash: FNV-1a beside a variant of MurmurHash3, both over UTF-16 units.

use secrecy::{ExposeSecret, SecretString};

use crate::text::base36;

/// The Murmur half and the FNV half.
pub(crate) fn mix(units: impl Iterator<Item = u16>, seed: u32) -> (u32, u32) {
    let (mut murmur, mut fnv, mut length) = (seed, 0x811C_9DC5_u32, 0_u32);
    for unit in units.map(u32::from) {
        fnv = (fnv ^ unit).wrapping_mul(0x0100_0193);
        let block = unit.wrapping_mul(0xCC9E_2D51).rotate_left(15) as i32;
        // Upstream multiplies in floating point here, and the rounding is part of every id.
        let block = (f64::from(block) * f64::from(0x1B87_3593)) as i64 as u32;
        murmur = (murmur ^ block).rotate_left(13).wrapping_mul(5).wrapping_add(0xE654_6B64);
        length = length.wrapping_add(1);
    }
    murmur ^= length;
    murmur = (murmur ^ (murmur >> 16)).wrapping_mul(0x85EB_CA6B);
    murmur = (murmur ^ (murmur >> 13)).wrapping_mul(0xC2B2_AE35);
    (murmur ^ (murmur >> 16), fnv)
}

/// Both halves in base 36, taken over the length and then the units.
pub(crate) fn digest(units: impl Iterator<Item = u16> + Clone) -> String {
    let length = units.clone().count().to_string();
    let (murmur, fnv) = mix(length.encode_utf16().chain(units), 1);
    base36(murmur.into()) + &base36(fnv.into())
}

/// The password that Trystero is given for a peer-to-peer room with this passphrase.
pub fn room_password(passphrase: &SecretString) -> SecretString {
    let (murmur, fnv) = mix(passphrase.expose_secret().encode_utf16(), 0);
    (base36(murmur.into()) + &base36(fnv.into())).into()
}

#[cfg(test)]
mod tests {
    #[test]
    fn matches_the_official_hash() {
        let file = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/golden/vectors/chunk-id.json");
        let vectors: serde_json::Value = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
        for case in vectors["mix"].as_array().unwrap() {
            let units = case["input"].as_str().unwrap().encode_utf16();
            let (murmur, fnv) = super::mix(units, case["seed"].as_u64().unwrap() as u32);
            assert_eq!((&case["m"], &case["f"]), (&murmur.into(), &fnv.into()));
        }
    }
}
