use ring::rand::{SecureRandom, SystemRandom};

/// The digits of ids, in ascending order.
pub(crate) const BASE62: &[u8; 62] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

pub(crate) fn bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).expect("the system has a source of randomness");
    bytes
}

pub(crate) fn id(length: usize) -> String {
    (0..length).map(|_| char::from(BASE62[u32::from_le_bytes(bytes()) as usize % 62])).collect()
}
