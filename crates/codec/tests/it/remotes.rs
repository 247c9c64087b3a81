//! Whole databases that official peers wrote.

use std::collections::HashMap;

use codec::{Assembled, Assembler, BOM, inline_pieces};
use datastructure::{ContentKind, Entry, LocalDoc, Metadata};
use serde_json::{Value, json};

use crate::{codec, golden, object, sha256, text, with};

macro_rules! remotes {
    ($($name:ident)*) => { $(#[test] fn $name() { check(&stringify!($name).replace('_', "-")); })* };
}

remotes! {
    plain e2ee e2ee_obfuscated e2ee_obfuscated_compressed compressed case_sensitive hidden_files legacy_mix
    generation_13
}

fn check(name: &str) {
    let read = |file| golden(&format!("remotes/{name}/{file}"));
    let parse = |json: &str| serde_json::from_str::<Value>(json).unwrap();
    let parameters = parse(read("local.ndjson").lines().find(|line| line.contains("pbkdf2salt")).unwrap());
    let codec =
        codec(&with(&parse(&read("settings.json")), parameters)).accepting_unencrypted(name == "legacy-mix");

    let documents: Vec<LocalDoc> = read("docs.ndjson")
        .lines()
        .map(|line| codec.decode(serde_json::from_str(line).unwrap()).unwrap())
        .collect();
    let mut chunks = HashMap::new();
    for document in &documents {
        if let Entry::Chunk(chunk) = &document.body {
            assert!(codec.chunk_matches(&document.id.clone().into(), chunk), "{}", document.id);
            chunks.insert(document.id.as_str(), chunk.data.as_str());
        }
        let mut expected = document.clone();
        if let Entry::File(file) = &mut expected.body {
            assert!(codec.is_addressed(&document.id, &file.path), "{}", file.path);
            if file.kind == ContentKind::Legacy {
                continue;
            }
            file.unknown.remove("data");
        }
        assert_eq!(codec.decode(codec.encode(document.clone()).unwrap()), Ok(expected));
    }

    let revision = |id: &Value, rev: &Value| {
        documents.iter().find(|document| document.id.as_str() == id && json!(document.rev()) == *rev).unwrap()
    };
    let expected = parse(&read("expected.json"));
    assert!(object(&expected["files"]).len() > 10);
    for (path, winner) in
        ["files", "hidden", "customisation"].into_iter().flat_map(|group| object(&expected[group]))
    {
        let others = ["conflicts", "history"].into_iter().filter_map(|key| winner[key].as_array()).flatten();
        assert_eq!(&revision(&winner["id"], &winner["rev"]).body.as_file().unwrap().path, path);
        for version in others.chain([winner]) {
            let file = revision(&winner["id"], &version["rev"]).body.as_file().unwrap();
            assert_eq!(
                (&json!(file.size), &json!(file.mtime)),
                (&version["size"], &version["mtime"]),
                "{path}"
            );
            assert_eq!(sha256(assemble(file, &chunks)), version["sha256"], "{path}");
        }
    }
    for (path, deletion) in object(&expected["deleted"]) {
        let document = revision(&deletion["id"], &deletion["rev"]);
        assert_eq!(document.tombstone, text(&deletion["kind"]) == "tombstone");
        assert!(document.body.as_file().is_some_and(|file| file.deleted && &file.path == path), "{path}");
    }
}

fn assemble(file: &Metadata, chunks: &HashMap<&str, &str>) -> Vec<u8> {
    let children = file
        .children
        .iter()
        .map(|id| file.eden.get(id).map_or_else(|| chunks[id.as_str()], |piece| &piece.data));
    let (mut assembler, mut bytes) = (Assembler::new(file), Vec::new());
    for piece in inline_pieces(file).into_iter().chain(children) {
        assembler.push(piece, &mut bytes).unwrap();
    }
    match assembler.finish().unwrap() {
        Assembled::Complete => bytes,
        Assembled::LacksBom => [BOM, &bytes].concat(),
    }
}
