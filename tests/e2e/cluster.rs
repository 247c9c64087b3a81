//! A real cluster, whose nodes stop and return. `cargo xtask e2e --nodes 3` runs this.

use serde_json::Value;
use testkit::Cluster;

use crate::harness::*;

#[test]
fn row_89_syncing_fast_fetch_and_gc_go_on_while_nodes_stop_and_return() {
    let prefix = std::env::var_os("LIVESYNC_E2E_COUCHDB").expect("run this with `cargo xtask e2e --nodes 3`");
    let mut cluster = Cluster::start(prefix.as_ref(), amount("NODES", 3) as usize).unwrap();
    let (folder, last) = (tempfile::tempdir().unwrap(), cluster.nodes.len() - 1);
    let urls: Vec<_> = cluster.nodes.iter().map(|node| format!("{}/notes", node.couch.url())).collect();
    let device = |name: &str, node: usize| Device::new(folder.path().join(name), urls[node].clone());
    let (a, b) = (device("a", 0), device("b", 1));
    (0..NOTES).for_each(|number| a.write(&note(number), note_text(number)));
    a.join("init", &[]).succeeds();
    b.join("clone", &[]).succeeds();
    let info: Value = cluster.nodes[0].couch.get("notes").unwrap();
    assert_eq!(info["cluster"]["n"], 3);
    let exchange = |number: usize| {
        a.replace(&note(number), "first", &format!("a's edit {number}"));
        b.replace(&note(number), "last", &format!("b's edit {number}"));
        sync_in_turn([&a, &b, &a]);
        assert_eq!(
            a.text(&note(number)),
            note_text(number)
                .replace("first", &format!("a's edit {number}"))
                .replace("last", &format!("b's edit {number}"))
        );
        assert_in_step(&a, &b);
    };

    // The last node misses a sync, and comes back with older documents and older markers.
    cluster.nodes[last].stop();
    exchange(0);
    cluster.nodes[last].start().unwrap();
    cluster.wait_until_whole().unwrap();
    for _ in 0..12 {
        a.assert_settled();
    }
    for (name, chunks) in [("c", "on-demand"), ("d", "all")] {
        let late = device(name, last);
        late.join("clone", &["--chunks", chunks]).succeeds();
        assert_in_step(&a, &late);
    }
    exchange(1);

    // It misses a collection too, and so still holds the collected chunks as live.
    cluster.nodes[last].stop();
    let collected = a.run(&["gc", "--yes", "--no-compact", "--json"]).succeeds().json();
    assert!(collected["collected"].as_u64().unwrap() > 0, "{collected}");
    cluster.nodes[last].start().unwrap();
    cluster.wait_until_whole().unwrap();
    let c = device("c", last);
    c.sync();
    c.write(&note(0), note_text(0));
    sync_in_turn([&c, &a, &b]);
    assert_eq!(b.text(&note(0)), note_text(0));
    exchange(2);

    cluster.nodes[1].stop();
    let e = device("e", last);
    e.join("clone", &[]).succeeds();
    e.run(&["verify"]).succeeds();
    assert_in_step(&a, &e);
}
