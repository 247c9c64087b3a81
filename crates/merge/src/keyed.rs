//! The order of things that have keys: members of JSON, properties, and the items of a property.

use std::collections::HashMap;

use indexmap::IndexMap;

/// Whether the keys that the two share stand in the same order.
pub(crate) fn is_same_order<V>(one: &IndexMap<&str, V>, other: &IndexMap<&str, V>) -> bool {
    one.keys().filter_map(|key| other.get_index_of(key)).is_sorted()
}

/// The keys of `leader` in their order. The other keys of `follower` stay behind the key that they follow there,
/// after whatever `leader` put in that place.
pub(crate) fn interleave<'a, V>(
    leader: &IndexMap<&'a str, V>,
    follower: &IndexMap<&'a str, V>,
) -> Vec<&'a str> {
    let mut extras = HashMap::<_, Vec<_>>::new();
    let mut anchor = None;
    for &key in follower.keys() {
        if leader.contains_key(key) {
            anchor = Some(key);
        } else {
            extras.entry(anchor).or_default().push(key);
        }
    }
    let (mut keys, mut anchor) = (Vec::new(), None);
    for &key in leader.keys() {
        if follower.contains_key(key) {
            keys.extend(extras.remove(&anchor).unwrap_or_default());
            anchor = Some(key);
        }
        keys.push(key);
    }
    keys.extend(extras.remove(&anchor).unwrap_or_default());
    keys
}
