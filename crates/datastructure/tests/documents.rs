//! Ids, paths and the shape of each document family.

use datastructure::*;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

fn parse<T: DeserializeOwned>(json: &Value) -> T {
    serde_json::from_value(json.clone()).expect("a valid document")
}

#[track_caller]
fn round_trip<T: DeserializeOwned + Serialize>(json: Value) -> T {
    let parsed = parse(&json);
    assert_eq!(json!(parsed), json);
    parsed
}

fn file() -> Value {
    json!({"path": "A.md", "type": "plain", "children": ["h:1", "h:2", "h:1"], "size": 3, "mtime": 2, "ctime": 1, "eden": {}})
}

fn with(mut base: Value, more: Value) -> Value {
    base.as_object_mut().expect("an object").extend(parse::<Fields>(&more));
    base
}

#[test]
fn every_family_and_namespace_is_told_by_its_id() {
    let cases = [
        ("notes/a.md", Family::Metadata(Namespace::Vault), false),
        ("/_a.md", Family::Metadata(Namespace::Vault), false),
        ("a/i:b.md", Family::Metadata(Namespace::Vault), false),
        ("f:0a", Family::Metadata(Namespace::Vault), true),
        ("i:.obsidian/app.json", Family::Metadata(Namespace::Hidden), false),
        ("i:f:0a", Family::Metadata(Namespace::Hidden), true),
        ("ix:phone/config/app.json.md", Family::Metadata(Namespace::Customisation), false),
        ("ps:f:0a", Family::Metadata(Namespace::PluginStore), true),
        ("h:1", Family::Chunk, false),
        ("h:+1", Family::Chunk, false),
        ("obsydian_livesync_version", Family::Control, false),
        ("syncinfo", Family::Control, false),
        ("_local/obsydian_livesync_milestone", Family::Local, false),
        ("_design/chunks", Family::Design, false),
    ];
    for (id, family, obfuscated) in cases {
        assert_eq!((DocId::new(id).family(), DocId::new(id).is_obfuscated()), (family, obfuscated), "{id}");
    }
    for namespace in Namespace::ALL {
        assert_eq!(Namespace::split(&format!("{}a:b", namespace.prefix())), (namespace, "a:b"));
    }
}

#[test]
fn three_representations_share_only_the_revision() {
    let revision = json!({"_id": "a.md", "_rev": "2-b", "_revisions": {"start": 2, "ids": ["b", "a"]}});
    let remote: RemoteDoc = round_trip(with(file(), revision));
    let local: LocalDoc =
        remote.clone().try_map(|_, body| serde_json::from_value(body.0.into()).map(Entry::File)).unwrap();
    assert_eq!((&local.id, &local.history), (&remote.id, &remote.history));
    assert_eq!(json!(local.body.as_file()), file());
}

#[test]
fn logical_deletion_is_not_a_tombstone() {
    let soft: RemoteDoc = round_trip(with(file(), json!({"_id": "a.md", "_rev": "2-b", "deleted": true})));
    let metadata: Metadata = parse(&soft.body.0.into());
    assert!(!soft.tombstone && metadata.deleted && metadata.size == 3 && metadata.children.len() == 3);

    let bare: RemoteDoc = round_trip(json!({"_id": "a.md", "_rev": "2-b", "_deleted": true}));
    assert!(bare.tombstone && bare.body.0.is_empty());
}

#[test]
fn unknown_fields_are_preserved() {
    let later = || json!({"later": {"kept": [1, null]}});
    round_trip::<Metadata>(with(file(), later()));
    round_trip::<RemoteDoc>(with(json!({"_id": "x", "_rev": "1-a"}), later()));
    round_trip::<VersionInfo>(with(
        json!({"type": "versioninfo", "version": 13, "used_features": ["x"]}),
        later(),
    ));
    round_trip::<SyncParameters>(with(json!({"protocolVersion": 2, "pbkdf2salt": "c2FsdA=="}), later()));
    let node = json!({
        "device_name": "a", "vault_name": "b", "app_version": "1", "plugin_version": "2", "progress": "3-x", "last_connected": 4,
    });
    let milestone = json!({
        "created": 1, "locked": true, "cleaned": true, "accepted_nodes": ["n"], "node_info": {"n": with(node, later())},
        "node_chunk_info": {"n": with(json!({"min": 0, "max": 2400, "current": 2}), later())},
        "tweak_values": {"PREFERRED": later()},
    });
    let milestone: Milestone = round_trip(milestone);
    assert!(milestone.locks_out("other") && !milestone.locks_out("n") && milestone.preferred().is_some());
}

#[test]
fn conflict_lists_are_not_part_of_a_revision() {
    let doc: RemoteDoc = parse(&json!({"_id": "a", "_rev": "1-b", "_conflicts": ["1-a"]}));
    assert_eq!(json!(doc), json!({"_id": "a", "_rev": "1-b"}));
}

#[test]
fn old_writers_metadata_is_read() {
    let legacy: Metadata = parse(
        &json!({"type": "notes", "data": "text", "mtime": 1.9, "ctime": null, "size": -1, "eden": null}),
    );
    assert_eq!((legacy.kind, legacy.mtime, legacy.ctime, legacy.size), (ContentKind::Legacy, 1, 0, 0));
    assert_eq!(legacy.unknown["data"], "text");

    let eden: Metadata =
        parse(&with(file(), json!({"type": "newnote", "eden": {"h:1": {"data": "AA==", "epoch": 1}}})));
    assert_eq!((eden.kind, Vec::from_iter(eden.chunks())), (ContentKind::Binary, vec![&ChunkId::new("h:2")]));
}

#[test]
fn debug_output_shows_no_content() {
    let secret = || json!({"data": "private"});
    let remote: RemoteDoc = parse(&with(json!({"_id": "h:1", "_rev": "1-a"}), secret()));
    let file = Entry::File(parse(&with(secret(), json!({"eden": {"h:1": secret()}}))));
    let shown =
        format!("{:?}", (remote, Entry::Chunk(parse(&secret())), file, Entry::Other(parse(&secret()))));
    assert!(!shown.contains("private"), "{shown}");
}

#[test]
fn sequences_are_handed_back_as_they_came() {
    for (token, since) in [(json!("5-g1AA"), "5-g1AA"), (json!(5), "5"), (json!([5, "x"]), r#"[5,"x"]"#)] {
        assert_eq!(parse::<Seq>(&token).as_since(), since);
    }
    assert!(serde_json::from_value::<Seq>(Value::Null).is_err());
}

#[test]
fn malformed_revisions_are_refused() {
    for text in ["", "1", "1-", "0-a", "-a", "x-a"] {
        assert_eq!(text.parse::<Rev>(), Err(InvalidRev), "{text}");
    }
    for (start, ids) in [(1, vec![]), (1, vec!["b", "a"]), (2, vec!["b", ""])] {
        assert!(serde_json::from_value::<History>(json!({"start": start, "ids": ids})).is_err());
    }
}

#[test]
fn paths_cannot_leave_the_vault() {
    use PathError::*;
    let cases = [
        ("/a", Absolute),
        ("", Traversal),
        ("a/../b", Traversal),
        ("a//b", Traversal),
        ("a\\b", ForbiddenCharacter),
    ];
    for (path, error) in cases {
        assert_eq!(VaultPath::new(path), Err(error), "{path}");
    }
    let hidden = Metadata { path: "i:.obsidian/app.json".into(), ..Metadata::default() };
    let path = hidden.vault_path().unwrap();
    assert_eq!(path.prefixed(), hidden.path);
    assert!(path.is_within(".obsidian") && !path.is_within(".obs"));
}
