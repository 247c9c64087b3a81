//! Merging JSON and canvas files.

use std::collections::BTreeMap;

use merge::Declined::{self, DanglingEdge, InvalidJson, Overlap, TooDeep};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// Single quotes stand for double ones.
fn merge(path: &str, versions: [&str; 3]) -> Result<String, Declined> {
    let [base, ours, theirs] = versions.map(|text| text.replace('\'', "\"").into_bytes());
    merge::merge(path, &base, &ours, &theirs).map(|bytes| String::from_utf8_lossy(&bytes).replace('"', "'"))
}

#[test]
fn merges_and_then_holds_both_sides() {
    #[rustfmt::skip]
    let cases = [
        ("different keys", "{'z':1,'a':1}", "{'z':2,'a':1}", "{'z':1,'a':2}", "{'z':2,'a':2}"),
        ("new keys", "{'m':1}", "{'m':1,'l':1}", "{'a':1,'m':1,'r':1}", "{'a':1,'m':1,'r':1,'l':1}"),
        ("removed keys", "{'a':1,'b':1}", "{'b':1}", "{'a':1}", "{}"),
        ("one new object", "{}", "{'o':{'a':1}}", "{'o':{'b':1}}", "{'o':{'a':1,'b':1}}"),
        ("a plain array", "{'a':[1],'b':1}", "{'a':[1,2],'b':1}", "{'a':[1],'b':2}", "{'a':[1,2],'b':2}"),
        ("spelling", "{'n':1.50}", "{'n':1.50,'a':1e3}", "{'n':1.50,'b':'\\u00e9'}", "{'n':1.50,'a':1e3,'b':'\\u00e9'}"),
        ("long numbers", "{'n':90071992547409930}", "{'n':90071992547409930,'a':1}", "{'n':90071992547409931}",
            "{'n':90071992547409931,'a':1}"),
        ("layout", "\u{FEFF}{\r\n  'a': 1\r\n}\r\n", "\u{FEFF}{\r\n  'a': 2\r\n}\r\n",
            "\u{FEFF}{\r\n  'a': 1,\r\n  'b': 1\r\n}\r\n", "\u{FEFF}{\r\n  'a': 2,\r\n  'b': 1\r\n}\r\n"),
        ("items by id", "[{'id':1,'x':0,'y':0}]", "[{'id':1,'x':1,'y':0},{'id':2}]", "[{'id':1,'x':0,'y':1},{'id':3}]",
            "[{'id':1,'x':1,'y':1},{'id':3},{'id':2}]"),
        ("a new order", "[{'id':1},{'id':2}]", "[{'id':1,'x':1},{'id':2}]", "[{'id':2},{'id':1}]",
            "[{'id':2},{'id':1,'x':1}]"),
    ];
    for (what, base, ours, theirs, expected) in cases {
        for (ours, theirs) in [(ours, theirs), (theirs, ours), (expected, theirs), (expected, ours)] {
            assert_eq!(merge("a.json", [base, ours, theirs]).as_deref(), Ok(expected), "{what}");
        }
    }
}

#[test]
fn declines_in_either_order() {
    let deep = "[".repeat(10_000) + &"]".repeat(10_000);
    #[rustfmt::skip]
    let cases = [
        ("one key", "{'a':1}", "{'a':2}", "{'a':3}", Overlap),
        ("a removal against a nested edit", "{'o':{'a':1}}", "{}", "{'o':{'a':2}}", Overlap),
        ("a removed item against an edit", "[{'id':1}]", "[]", "[{'id':1,'x':1}]", Overlap),
        ("a plain array", "[1]", "[1,2]", "[1,3]", Overlap),
        ("repeated ids", "[]", "[{'id':1},{'id':1,'x':1}]", "[{'id':2}]", Overlap),
        ("two types", "null", "[]", "{}", Overlap),
        ("two orders", "[{'id':1},{'id':2},{'id':3}]", "[{'id':2},{'id':1},{'id':3}]", "[{'id':1},{'id':3},{'id':2}]",
            Overlap),
        ("broken", "{'a':1}", "{'a':", "{'a':2}", InvalidJson),
        ("empty", "{'a':1}", "", "{'a':1}", InvalidJson),
        ("a repeated key", "{}", "{'o':{'a':1,'\\u0061':2}}", "{'b':1}", InvalidJson),
        ("deep", "[]", &deep, "[]", TooDeep),
    ];
    for (what, base, ours, theirs, expected) in cases {
        assert_eq!(merge("a.json", [base, ours, theirs]), Err(expected), "{what}");
        assert_eq!(merge("a.json", [base, theirs, ours]), Err(expected), "{what}, swapped");
    }
}

/// A canvas in Obsidian's layout.
fn canvas(cards: &[&str], edges: &[(&str, &str)]) -> String {
    let list = |items: Vec<String>| {
        if items.is_empty() { "[]".into() } else { format!("[\n\t\t{}\n\t]", items.join(",\n\t\t")) }
    };
    let cards = cards.iter().map(|id| format!("{{'id':'{id}','type':'text'}}"));
    let edges =
        edges.iter().map(|(from, to)| format!("{{'id':'{from}{to}','fromNode':'{from}','toNode':'{to}'}}"));
    format!("{{\n\t'nodes':{},\n\t'edges':{}\n}}", list(cards.collect()), list(edges.collect()))
}

#[test]
fn a_canvas_keeps_its_layout_and_its_edges_their_cards() {
    let base = canvas(&["a", "b"], &[]);
    let connected = canvas(&["a", "b", "r"], &[("a", "b")]);
    assert_eq!(
        merge("a.canvas", [&base, &canvas(&["a", "b", "l"], &[("l", "gone")]), &connected]),
        Ok(canvas(&["a", "b", "l", "r"], &[("l", "gone"), ("a", "b")]))
    );
    assert_eq!(merge("a.canvas", [&base, &canvas(&["a"], &[]), &connected]), Err(DanglingEdge));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn objects_merge_key_by_key(
        maps in proptest::array::uniform3(proptest::collection::btree_map("[a-d]", 0..2_u8, 0..4))
    ) {
        let expected = ["a", "b", "c", "d"].into_iter().try_fold(BTreeMap::new(), |mut merged, key| {
            let [base, ours, theirs] = maps.each_ref().map(|map| map.get(key).copied());
            let value = if ours == base { theirs } else if theirs == base || theirs == ours { ours } else { return Err(Overlap) };
            merged.extend(value.map(|value| (key.to_owned(), value)));
            Ok(merged)
        });
        let [base, ours, theirs] = maps.each_ref().map(|map| serde_json::to_vec_pretty(map).unwrap());
        let merged = merge::merge("a.json", &base, &ours, &theirs);
        prop_assert_eq!(merged.map(|bytes| serde_json::from_slice(&bytes).unwrap()), expected);
    }
}
