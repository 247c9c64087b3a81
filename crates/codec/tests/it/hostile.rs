//! No input makes a parser panic.

use std::sync::LazyLock;

use codec::settings::{RemoteSettings, SettingsError};
use codec::{Assembler, Codec, Format, judge_version};
use datastructure::{Fields, Metadata};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::{codec, remote, seeded, text, vectors, with};

const QR: &str = "obsidian://setuplivesync?settingsQR=";

static CODECS: LazyLock<[Codec; 2]> =
    LazyLock::new(|| [codec(&json!({})), codec(&json!({"encrypt": true, "passphrase": "p"}))]);

/// Strings that begin like a wire format and then go astray.
fn wire_string() -> impl Strategy<Value = String> {
    r#"(/\\:)?(%=|%\$|%~|%|\["|\x0ELZ\x1D~?)?([0-9a-f]{0,66}|[A-Za-z0-9+/]{0,90}={0,2})(?s:.{0,4})"#
}

fn value() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        wire_string().prop_map(Value::from),
    ];
    leaf.prop_recursive(2, 6, 3, |inner| {
        prop_oneof![
            proptest::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            ("data|uri|h:\\+\\+encrypted", inner).prop_map(|(key, value)| json!({key: value})),
        ]
    })
}

fn fields(keys: &'static str) -> impl Strategy<Value = Fields> {
    proptest::collection::vec((keys, value()), 0..4).prop_map(Fields::from_iter)
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn documents(
        id in "h:\\+a|f:0|a\\.md|syncinfo",
        kind in "leaf|plain|notes",
        data in wire_string(),
        more in fields("path|children|size|eden|e_|data|deleted|version|used_features"),
    ) {
        let _ = judge_version(&more);
        let _ = Assembler::new(&Metadata::default()).push(&data, &mut Vec::new());
        let base = json!({"_id": id, "type": kind, "e_": kind == "leaf", "data": data, "children": []});
        let document = remote(&with(&base, more.into()));
        for codec in &*CODECS {
            if let Ok(local) = codec.decode(document.clone()) {
                prop_assert_eq!(&local.id, &document.id);
                let _ = codec.encode(local);
            }
        }
    }

    #[test]
    fn addresses(address in r"(sls\+)?https?://([a-c1é:/@%?#=\[\]\\ ]|/_utils|database/|db=){0,16}") {
        for parsed in [RemoteSettings::from_url(&address), RemoteSettings::from_connection_string(&address)] {
            prop_assert!(parsed.ok().is_none_or(|settings| !settings.database.is_empty()));
        }
    }

    #[test]
    fn qr_payloads(payload in "([untfV-ZA-Ea-ev-z_^{-]|[0-9]|🎉|%){0,30}") {
        prop_assert!(RemoteSettings::from_setup_uri(&[QR, &payload].concat(), None, 0).is_err());
    }

    #[test]
    fn settings_files(
        more in fields("couchDB_URI|useJWT|jwtExpDuration|encryptedCouchDBConnection|remoteConfigurations|\
                        idDerivationKey|customChunkSize|minimumChunkSize|hashAlg")
    ) {
        if let Ok(format) = Format::from_tweaks(&more) {
            let codec = Codec::new(format, Default::default(), None).unwrap();
            prop_assert!(codec.split("a.md", 300, &[b'a'; 300][..]).all(|piece| piece.is_ok()));
        }
        let file = with(&json!({"couchDB_URI": "http://host/db", "activeConfigurationId": "data"}), more.into());
        if let Ok(settings) = RemoteSettings::from_settings_file(&file.to_string(), None) {
            prop_assert!(settings.to_qr_uri().is_ok());
        }
    }
}

proptest! {
    #![proptest_config(seeded(16))]

    #[test]
    fn setup_uris(payload in wire_string(), kept in 0..300_usize, now in any::<i64>()) {
        let cut_short = text(&vectors("setup-uri")["uris"][1]["uri"])[..kept].to_owned();
        for uri in [format!("obsidian://setuplivesync?settings={payload}"), cut_short] {
            prop_assert!(RemoteSettings::from_setup_uri(&uri, Some(&"p".into()), now).is_err());
        }
    }
}

#[test]
fn a_deeply_nested_qr_payload_is_refused() {
    let wrap = |length: usize| {
        let digit = |place| char::from_digit((length / 36_usize.pow(place) % 36) as u32, 36).unwrap();
        format!("z{}", [4, 3, 2, 1, 0].map(digit).iter().collect::<String>())
    };
    let lists: String = (0..20_000).rev().map(|depth| wrap(7 * depth + 1) + "_").collect();
    for payload in [lists, wrap(20_000) + &"[".repeat(20_000)] {
        let parsed = RemoteSettings::from_setup_uri(&[QR, &payload].concat(), None, 0);
        assert!(matches!(parsed, Err(SettingsError::Malformed(_))));
    }
}
