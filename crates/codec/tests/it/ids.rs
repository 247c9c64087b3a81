use codec::settings::RemoteSettings;
use codec::{Codec, Format, IdKey, KeyError, Secrets, VersionError, content_kind, judge_version};
use datastructure::{Chunk, ChunkId, DocId};
use serde_json::{Value, json};

use crate::{codec, each, golden, object, text, vectors, with};

fn chunk(piece: &Value) -> Chunk {
    Chunk { data: text(piece).into() }
}

#[test]
fn chunk_ids_match_under_every_algorithm() {
    let vectors = vectors("chunk-id");
    // We refuse to encrypt under an empty passphrase.
    for case in each(&vectors["chunk_ids"]).iter().filter(|case| case["passphrase"] != "") {
        let settings = with(case, json!({"encrypt": !case["passphrase"].is_null()}));
        let (writer, reader) = (codec(&settings), codec(&with(&settings, json!({"hashAlg": "xxhash64"}))));
        for (piece, id) in each(&vectors["pieces"]).iter().zip(each(&case["ids"])) {
            let id = ChunkId::new(text(id));
            assert_eq!(writer.chunk_id(&chunk(piece)), id, "{}", case["hashAlg"]);
            assert!(reader.chunk_matches(&id, &chunk(piece)));
            assert!(!reader.chunk_matches(&id, &chunk(&json!("altered"))));
        }
    }
}

#[test]
fn chunk_ids_come_from_the_id_key() {
    for case in each(&vectors("generation-13")["chunk_id"]["cases"]) {
        let codec = codec(&json!({
            "encrypt": true, "passphrase": "p", "idDerivationVersion": 1, "idDerivationKey": case["key"]
        }));
        for piece in each(&case["pieces"]) {
            assert_eq!(codec.chunk_id(&chunk(&piece["piece"])).as_str(), piece["id"]);
        }
    }
}

#[test]
fn chunk_revisions_are_the_plug_ins_unless_encrypted() {
    let encrypted = |passphrase| codec(&json!({"encrypt": true, "passphrase": passphrase}));
    let codecs = [codec(&json!({})), encrypted("one"), encrypted("one"), encrypted("two")];
    for case in each(&vectors("chunk-id")["chunk_revs"]) {
        let [plain, one, again, two] = codecs.each_ref().map(|codec| {
            codec.chunk_history(&ChunkId::new(text(&case["id"])), &chunk(&case["data"])).rev().to_string()
        });
        assert_eq!(plain, case["rev_plugin"]);
        assert!(one == again && one != plain && one != two);
    }
}

#[test]
fn paths_have_the_official_ids() {
    let check = |codec: &Codec, path: &Value, id: &Value| {
        assert_eq!(codec.doc_id_candidates(text(path))[0].as_str(), id, "{path}");
        assert!(codec.is_addressed(&codec.doc_id(text(path)), text(path)));
        assert!(!codec.is_addressed(&DocId::new(text(id)), "Another.md"));
    };
    for case in each(&vectors("path-id")["path_to_id"]) {
        let codec = codec(&json!({
            "handleFilenameCaseSensitive": case["case_sensitive"],
            "usePathObfuscation": true,
            "passphrase": case["obfuscation_passphrase"],
        }));
        check(&codec, &case["path"], &case["id"]);
    }
    let group = &vectors("generation-13")["path_id"];
    for case in each(&group["cases"]) {
        let codec = codec(&case["settings"]);
        each(&group["paths"]).iter().zip(each(&case["ids"])).for_each(|(path, id)| check(&codec, path, id));
    }
}

#[test]
fn one_name_is_sought_under_each_spelling() {
    let codec = codec(&json!({}));
    let candidates = |path| json!(codec.doc_id_candidates(path));
    assert_eq!(candidates("A/b.md"), json!(["a/b.md"]));
    assert_eq!(candidates("\u{E9}.md"), json!(["\u{E9}.md", "e\u{301}.md"]));
    assert_eq!(candidates("i:_x"), json!(["i:_x", "i:/_x"]));
    assert_eq!(codec.doc_id("E\u{301}\u{A0}1.md").as_str(), "\u{E9} 1.md");
}

#[test]
fn the_suffix_decides_between_text_and_binary() {
    for case in each(&vectors("path-id")["file_kind"]) {
        assert_eq!(json!(content_kind(text(&case["path"]))), case["type"], "{case}");
    }
}

#[test]
fn id_keys_come_from_codes_and_source_strings() {
    for case in each(&vectors("generation-13")["id_key"]["cases"]) {
        let key = IdKey::from_input(text(&case["input"])).ok();
        assert_eq!(json!(key.as_ref().map(IdKey::to_hex)), case["key"], "{case}");
        assert_eq!(
            key.as_ref().and_then(|key| IdKey::from_input(&format!("sls-id-v1:{}", key.to_hex())).ok()),
            key
        );
    }
}

#[test]
fn version_documents_get_the_official_verdicts() {
    for case in each(&vectors("generation-13")["version_document"]["cases"]) {
        let verdict = match judge_version(object(&case["doc"])) {
            Ok(info) if info.version < 12 => "older",
            Ok(_) => "usable",
            Err(VersionError::Malformed) => "malformed",
            Err(VersionError::Newer(_)) => "newer",
            Err(VersionError::UnknownFeatures(_)) => "unknown",
        };
        assert_eq!(verdict, case["verdict"], "{case}");
    }
}

#[test]
fn formats_declare_the_official_features() {
    for case in each(&vectors("generation-13")["required_features"]["cases"]) {
        // Read as a settings file, since some cases are refused for their id key.
        let file = with(&case["settings"], json!({"couchDB_URI": "http://host/notes"})).to_string();
        let settings = RemoteSettings::from_settings_file(&file, None).ok();
        let features = settings.map(|settings| Format::from_tweaks(&settings.values).unwrap().features());
        assert_eq!(json!(features), case["features"], "{case}");
    }
}

#[test]
fn tweaks_are_those_that_an_official_peer_publishes() {
    let local = golden("remotes/generation-13/local.ndjson");
    let milestone: Value =
        serde_json::from_str(local.lines().find(|line| line.contains("PREFERRED")).unwrap()).unwrap();
    let preferred = object(&milestone["tweak_values"]["PREFERRED"]);
    let format = Format::from_tweaks(preferred).unwrap();
    assert_eq!(&format.to_tweaks(), preferred);

    assert_eq!(format.incompatibility(&Format { compression: true, ..format.clone() }), None);
    assert_eq!(
        format.incompatibility(&Format { nfc: false, ..format.clone() }),
        Some("pathNormalizationVersion")
    );
    assert_eq!(Format::from_tweaks(object(&json!({}))), Ok(Format::default()));
    for (key, value) in
        [("idDerivationVersion", json!(2)), ("E2EEAlgorithm", json!("v3")), ("encrypt", json!("no"))]
    {
        assert_eq!(Format::from_tweaks(object(&json!({key: value}))).unwrap_err().key, key);
    }
    assert_eq!(Codec::new(format, Secrets::default(), None).unwrap_err(), KeyError::MissingPassphrase);
}
