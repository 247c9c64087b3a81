use std::collections::HashMap;
use std::io::Write;

use codec::{Codec, DecodeError, EncodeError, Format, Secrets};
use datastructure::{Chunk, DocId, Entry, History, LocalDoc, limits};
use serde_json::{Value, json};

use crate::{codec, each, remote, text, vectors, with};

const MARK: &str = "\u{0E}LZ\u{1D}";

fn encrypted() -> Value {
    json!({"encrypt": true, "usePathObfuscation": true, "passphrase": "correct horse battery staple"})
}

fn read_chunk(codec: &Codec, fields: Value) -> Result<String, DecodeError> {
    codec.decode(remote(&with(&json!({"_id": "h:+a", "type": "leaf"}), fields))).map(|local| {
        match local.body {
            Entry::Chunk(chunk) => chunk.data,
            other => panic!("not a chunk: {other:?}"),
        }
    })
}

fn local_chunk(id: &str, data: &str) -> LocalDoc {
    let body = Entry::Chunk(Chunk { data: data.into() });
    LocalDoc { id: DocId::new(id), history: History::root([0; 16]), tombstone: false, body }
}

/// A document in clear, as the codec's caller would hold it.
fn local(clear: &Value) -> LocalDoc {
    codec(&json!({})).decode(remote(clear)).unwrap()
}

/// The document with each ciphertext reduced to its scheme.
fn shape(value: &Value) -> Value {
    match value {
        Value::Object(fields) => fields.iter().map(|(key, value)| (key.clone(), shape(value))).collect(),
        Value::String(text) => {
            json!(["/\\:%=", "%=", "%"].into_iter().find(|mark| text.starts_with(mark)).unwrap_or(text))
        }
        other => other.clone(),
    }
}

fn assert_written_like(codec: &Codec, clear: &Value, official: &Value) {
    let written = codec.encode(local(clear)).unwrap();
    assert_eq!(shape(&json!(written)), shape(&json!(remote(official))));
    assert_eq!(codec.decode(written).unwrap(), local(clear));
}

/// Official peers read a file with a clear id in an obfuscated database. We do so only on request, since anyone could
/// have written it, and `repair` would move it to a proper id.
fn has_clear_file_id(document: &Value) -> bool {
    document["path"].is_string() && !DocId::new(text(&document["_id"])).is_obfuscated()
}

#[test]
fn every_scheme_is_read_whichever_count_is_configured() {
    let mut codecs = HashMap::new();
    for case in each(&vectors("encryption")["strings"]) {
        let settings =
            json!({"encrypt": true, "passphrase": case["passphrase"], "pbkdf2salt": case["pbkdf2salt"]});
        let codec = codecs.entry(settings.to_string()).or_insert_with(|| codec(&settings));
        let plain = read_chunk(codec, json!({"e_": true, "data": case["ciphertext"]}));
        assert_eq!(plain.as_deref(), Ok(text(&case["plaintext"])), "{}", case["scheme"]);
    }
}

#[test]
fn v1_paths_are_read() {
    for case in each(&vectors("encryption")["v1_paths"]) {
        let codec = codec(&with(case, json!({"encrypt": true, "useDynamicIterationCount": case["dynamic"]})));
        let document = json!({"_id": "f:0", "type": "plain", "children": [], "path": case["ciphertext"]});
        assert_eq!(codec.decode(remote(&document)).unwrap().body.as_file().unwrap().path, case["path"]);
    }
}

#[test]
fn documents_are_read_and_written_like_the_official_ones() {
    let vectors = vectors("encryption");
    for algorithm in ["v2", ""] {
        let settings = with(&encrypted(), json!({"E2EEAlgorithm": algorithm}));
        let (strict, lenient) = (codec(&settings), codec(&settings).accepting_unencrypted(true));
        for case in each(&vectors["documents"]).iter().filter(|case| case["E2EEAlgorithm"] == algorithm) {
            let (mut official, clear) = (case["remote"].clone(), &case["decoded"]);
            let codec = if has_clear_file_id(&official) { &lenient } else { &strict };
            if has_clear_file_id(&official) && official["deleted"] != true && official["_deleted"] != true {
                assert_eq!(strict.decode(remote(&official)), Err(DecodeError::Unencrypted));
            }
            if official["_id"] == "h:abc" {
                assert_eq!(codec.decode(remote(&official)), Err(DecodeError::Unencrypted));
                assert_eq!(codec.encode(local(clear)), Err(EncodeError::ClearId));
                continue;
            }
            assert_eq!(codec.decode(remote(&official)), Ok(local(clear)), "{}", case["what"]);
            // Official V1 peers encrypt even an empty Eden.
            if clear["eden"] == json!({}) {
                official["eden"] = json!({});
            }
            assert_written_like(codec, clear, &official);
        }
    }
}

#[test]
fn internal_metadata_is_sealed_only_on_request() {
    let group = &vectors("generation-13")["internal_metadata"];
    let [off, on] = [false, true].map(|sealed| {
        codec(&with(
            &encrypted(),
            json!({"pbkdf2salt": group["pbkdf2salt"], "encryptInternalMetadata": sealed}),
        ))
    });
    for case in each(&group["cases"]) {
        let refusal = has_clear_file_id(&case["stored"]).then_some(DecodeError::Unencrypted);
        assert_eq!(off.decode(remote(&case["stored"])).err(), refusal, "{case}");
    }
    let [off, on] = [off, on].map(|codec| codec.accepting_unencrypted(true));
    for case in each(&group["cases"]) {
        assert_eq!(off.decode(remote(&case["stored"])), Ok(local(&case["clear"])));
        let writer = if case["encryptInternalMetadata"] == true { &on } else { &off };
        assert_written_like(writer, &case["clear"], &case["stored"]);
    }
}

#[test]
fn no_clear_chunk_or_eden_passes_in_an_encrypted_database() {
    let codec = codec(&with(&encrypted(), json!({"usePathObfuscation": false})));
    for case in each(&vectors("generation-13")["content_policy"]["cases"]) {
        let document = &case["doc"];
        match codec.decode(remote(document)).map(|local| local.body) {
            Ok(Entry::Chunk(_)) => assert!(case["strict"] == "pass" && document["e_"] == true, "{case}"),
            Ok(Entry::File(file)) => {
                assert!(file.eden.is_empty(), "{case}");
                assert!(codec::inline_pieces(&file).is_empty(), "{case}");
            }
            Ok(_) => assert!(document.get("path").is_none(), "{case}"),
            Err(DecodeError::Unencrypted) => assert_eq!(case["strict"], "unencrypted", "{case}"),
            Err(_) => assert!(
                document["type"] == "leaf" || case["strict"] != "pass" || document["eden"] != json!({}),
                "{case}"
            ),
        }
    }
}

#[test]
fn each_cause_of_unreadability_has_its_own_error() {
    let sealed = json!(codec(&encrypted()).encode(local_chunk("h:+a", "secret")).unwrap());
    let secrets = Secrets { passphrase: Some("p".into()), id_key: None };
    let saltless = Codec::new(Format { encrypt: true, ..Format::default() }, secrets, Some("")).unwrap();
    assert_eq!(saltless.encode(local_chunk("h:+a", "secret")), Err(EncodeError::MissingSalt));
    for (reader, expected) in [
        (codec(&json!({})), DecodeError::Encrypted),
        (codec(&with(&encrypted(), json!({"passphrase": "wrong"}))), DecodeError::Undecryptable),
        (saltless, DecodeError::MissingSalt),
    ] {
        assert_eq!(reader.decode(remote(&sealed)), Err(expected));
    }
}

#[test]
fn without_its_id_key_a_database_is_read_only() {
    let codec = codec(&with(&encrypted(), json!({"idDerivationVersion": 1})));
    let file = json!({"_id": "f:0", "type": "plain", "path": "a.md", "children": []});
    assert!(!codec.can_derive_ids() && codec.is_addressed(&DocId::new("f:0"), "a.md"));
    assert_eq!(codec.encode(local(&file)), Err(EncodeError::MissingIdKey));
}

#[test]
fn the_path_falls_back_to_the_id() {
    for case in each(&vectors("path-id")["id_to_path"]) {
        let document =
            json!({"_id": case["id"], "type": "plain", "children": [], "path": case["path_field"]});
        let decoded = codec(&json!({})).decode(remote(&document)).ok();
        assert_eq!(json!(decoded.map(|local| local.body.as_file().unwrap().path.clone())), case["path"]);
    }
}

#[test]
fn only_a_whole_tombstone_is_a_file() {
    for (body, is_file) in [
        (json!({"_id": "f:0"}), false),
        (json!({"_id": "f:0", "type": "plain"}), false),
        (json!({"_id": "h:a", "type": "leaf", "data": ""}), false),
        (json!({"_id": "f:0", "type": "plain", "path": "a.md", "children": []}), true),
    ] {
        let local = local(&with(&body, json!({"_deleted": true})));
        assert!(local.tombstone && matches!(local.body, Entry::Other(_)) != is_file, "{body}");
    }
}

#[test]
fn a_file_without_a_list_of_chunks_is_not_taken_for_empty() {
    for kind in ["plain", "notes"] {
        let decoded = codec(&json!({})).decode(remote(&json!({"_id": "a.md", "type": kind})));
        assert!(matches!(decoded, Err(DecodeError::Malformed(_))));
    }
}

#[test]
fn deleting_an_old_document_leaks_nothing() {
    let old = json!({
        "_id": "f:0", "type": "notes", "path": "secret.md", "data": "secret", "eden": {"h:a": {"data": "secret"}}
    });
    let codec = codec(&encrypted());
    assert_eq!(codec.encode(local(&old)), Err(EncodeError::Legacy));
    for flag in ["deleted", "_deleted"] {
        let written = json!(codec.encode(local(&with(&old, json!({flag: true})))).unwrap());
        assert!(written["type"] == "plain" && written[flag] == true && written.get("data").is_none());
        assert!(!written.to_string().contains("secret"));
    }
}

#[test]
fn compression_is_read_always_and_written_without_loss() {
    let (plain, compressing) = (codec(&json!({})), codec(&json!({"enableCompression": true})));
    for case in each(&vectors("compression")["cases"]) {
        let (what, data) = (text(&case["what"]), text(&case["data"]));
        let on_the_wire =
            if what.starts_with("DEFECT: writer") { text(&case["official_read"]) } else { data };
        assert_eq!(read_chunk(&plain, json!({"data": case["stored"]})).as_deref(), Ok(on_the_wire), "{what}");

        let written = json!(compressing.encode(local_chunk("h:a", data)).unwrap());
        let form = |stored: &Value| text(stored).strip_prefix(MARK).map(|rest| rest.starts_with('~'));
        let expected = match what.split(' ').take(2).collect::<Vec<_>>()[..] {
            ["DEFECT:", "writer"] => Some(false),
            ["DEFECT:", "reader"] => None,
            _ => form(&case["stored"]),
        };
        assert_eq!(form(&written["data"]), expected, "{what}");
        assert_eq!(read_chunk(&plain, written).as_deref(), Ok(data), "{what}");
    }
    for data in [MARK, &format!("{MARK}~text")] {
        assert_eq!(
            read_chunk(&plain, json!(plain.encode(local_chunk("h:a", data)).unwrap())).as_deref(),
            Ok(data)
        );
    }
}

#[test]
fn limits_are_enforced() {
    let codec = codec(&json!({}));
    let mut deflater = flate2::write::DeflateEncoder::new(Vec::new(), flate2::Compression::fast());
    deflater.write_all(&vec![0; limits::PIECE_BYTES + 1]).unwrap();
    let bomb = base64_simd::STANDARD.encode_to_string(deflater.finish().unwrap());
    assert_eq!(read_chunk(&codec, json!({"data": format!("{MARK}{bomb}")})), Err(DecodeError::PieceTooLarge));
    let cut_short = read_chunk(&codec, json!({"data": format!("{MARK}{}", &bomb[..400])}));
    assert!(matches!(cut_short, Err(DecodeError::Malformed(_))));

    let mut file = remote(&json!({"_id": "a.md", "type": "plain"}));
    file.body.0.insert("children".into(), vec![""; limits::CHILDREN + 1].into());
    assert_eq!(codec.decode(file), Err(DecodeError::TooManyChildren));
}
