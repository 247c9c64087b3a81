use codec::settings::{BucketSettings, Expiry, Jwt, RemoteSettings, SettingsError, parse_custom_headers};
use codec::{Format, IdKey, Secrets};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use crate::{each, object, text, vectors, with};

fn exposed(secret: &Option<SecretString>) -> &str {
    secret.as_ref().map_or("", ExposeSecret::expose_secret)
}

/// The connection and the secrets under their official names.
fn flatten(settings: &RemoteSettings) -> Value {
    let headers: Vec<_> =
        settings.custom_headers.iter().map(|(name, value)| format!("{name}: {value}")).collect();
    let jwt = settings.jwt.as_ref().map_or(json!({}), |jwt| {
        json!({
            "jwtAlgorithm": jwt.algorithm, "jwtKey": jwt.key.expose_secret(), "jwtKid": jwt.kid,
            "jwtSub": jwt.subject, "jwtExpDuration": jwt.minutes,
        })
    });
    with(
        &jwt,
        json!({
            "couchDB_URI": settings.url,
            "couchDB_DBNAME": settings.database,
            "couchDB_USER": settings.user.as_deref().unwrap_or_default(),
            "couchDB_PASSWORD": exposed(&settings.password),
            "couchDB_CustomHeaders": headers.join("\n"),
            "useJWT": settings.jwt.is_some(),
            "passphrase": exposed(&settings.secrets.passphrase),
            "idDerivationKey": settings.secrets.id_key.as_ref().map(IdKey::to_hex).unwrap_or_default(),
        }),
    )
}

fn assert_agrees(settings: &RemoteSettings, official: &Value) {
    let active = official["activeConfigurationId"].as_str().unwrap_or_default();
    let mut official = official.clone();
    if let Some(connection) = official["remoteConfigurations"][active]["uri"].as_str() {
        let mut connection = flatten(&RemoteSettings::from_connection_string(connection).unwrap());
        connection["passphrase"] = official["passphrase"].clone();
        official = with(&official, connection);
    }
    official["couchDB_URI"] = text(&official["couchDB_URI"]).trim_end_matches('/').into();
    for (key, ours) in object(&flatten(settings)) {
        assert!(official.get(key).is_none_or(|theirs| theirs == ours), "{key}: {ours} in {official}");
    }
    assert_eq!(Format::from_tweaks(&settings.values), Format::from_tweaks(object(&official)));
    let shown = format!("{settings:?} {:?}", settings.values);
    for secret in [exposed(&settings.password), exposed(&settings.secrets.passphrase), "sls+", "%$"] {
        assert!(secret.len() < 2 || !shown.contains(secret), "{secret}");
    }
}

#[test]
fn urls_are_taken_as_people_paste_them() {
    for (pasted, url, database, password) in [
        ("http://host:5984/notes", "http://host:5984", "notes", ""),
        (" \"HTTPS://Host/base/notes/\"\r\n", "https://host/base", "notes", ""),
        ("http://host:443/a%2Fb/_all_docs?limit=1", "http://host:443", "a/b", ""),
        ("http://[::1]:5984/_utils/#/database/notes/_all_docs", "http://[::1]:5984", "notes", ""),
        ("https://host/base/_utils/index.html#database/notes/a@b.md", "https://host/base", "notes", ""),
        ("https://u:p%40ss@host/notes", "https://host", "notes", "p@ss"),
        ("https://u:p@ss@host/notes", "https://host", "notes", "p@ss"),
        ("https://u:100%@host/notes", "https://host", "notes", "100%"),
        ("https://u:%41%z@host/notes", "https://host", "notes", "%41%z"),
        ("https://u:a/b#c?d:e@host/notes", "https://host", "notes", "a/b#c?d:e"),
    ] {
        let settings = RemoteSettings::from_url(pasted).unwrap();
        assert_eq!(
            (&*settings.url, &*settings.database, exposed(&settings.password)),
            (url, database, password)
        );
    }
    for nameless in
        ["http://host", "http://host:5984/", "http://host/_utils/#/_all_dbs", "http://host/base/_utils"]
    {
        assert_eq!(
            RemoteSettings::from_url(nameless).unwrap_err(),
            SettingsError::MissingDatabase,
            "{nameless}"
        );
    }
    for invalid in
        ["host:5984/notes", "ftp://host/notes", "http://host:port/notes", "http://u:p@host/@me/notes"]
    {
        assert!(matches!(RemoteSettings::from_url(invalid), Err(SettingsError::InvalidUrl(_))), "{invalid}");
    }
}

#[test]
fn connection_strings_are_read() {
    let vectors = vectors("connection-string");
    for case in each(&vectors["serialise"]).iter().chain(each(&vectors["parse"])) {
        let parsed = RemoteSettings::from_connection_string(text(&case["uri"]));
        let mut official = case["parsed"].clone();
        match case.get("type").map(Value::as_str) {
            Some(Some("s3")) => {
                assert_eq!(parsed.unwrap().bucket, Some(BucketSettings::default()))
            }
            Some(Some("p2p")) => assert_eq!(parsed.unwrap().database, "room"),
            Some(None) => assert!(matches!(parsed, Err(SettingsError::InvalidUrl(_)))),
            _ => {
                let address = text(&case["parsed"]["couchDB_URI"]).trim_end_matches(":80");
                let (server, name) = match text(&case["parsed"]["couchDB_DBNAME"]) {
                    "" => address.rsplit_once('/').unwrap(),
                    name => (address, name),
                };
                (official["couchDB_URI"], official["couchDB_DBNAME"]) = (server.into(), name.into());
                assert_agrees(&parsed.unwrap(), &official);
            }
        }
    }
}

#[test]
fn setup_uris_of_every_release_are_read_even_when_wrapped() {
    let vectors = vectors("setup-uri");
    for case in each(&vectors["uris"]).iter().chain(each(&vectors["qr"])) {
        let (head, tail) = text(&case["uri"]).split_at(70);
        let passphrase = case["passphrase"].as_str().map(SecretString::from);
        let settings =
            RemoteSettings::from_setup_uri(&format!("'{head}\r\n  {tail}'\n"), passphrase.as_ref(), 0);
        assert_agrees(&settings.unwrap(), &case["settings"]);
    }
    let uri = text(&vectors["uris"][0]["uri"]);
    let open = |passphrase| RemoteSettings::from_setup_uri(uri, passphrase, 0).unwrap_err();
    assert_eq!(open(None), SettingsError::PassphraseNeeded);
    assert_eq!(open(Some(&"wrong".into())), SettingsError::UndecryptableUri);
}

#[test]
fn time_bound_uris_open_only_in_their_week() {
    let vectors = vectors("generation-13");
    for case in each(&vectors["setup_uri"]["cases"]) {
        let open = |now: &Value| {
            RemoteSettings::from_setup_uri(
                text(&case["uri"]),
                Some(&text(&case["passphrase"]).into()),
                now.as_i64().unwrap(),
            )
        };
        case["opens_at_ms"]
            .as_array()
            .unwrap()
            .iter()
            .for_each(|now| assert_agrees(&open(now).unwrap(), &case["settings"]));
        assert!(case["refused_at_ms"].as_array().unwrap().iter().all(|now| open(now).is_err()));
    }
    // Neither the official CLI nor we take an empty passphrase for a URI.
    for case in
        each(&vectors["time_bound_passphrase"]["cases"]).iter().filter(|case| case["passphrase"] != "")
    {
        let expiry = Expiry::TimeBound { now_ms: case["now_ms"].as_i64().unwrap() };
        assert_eq!(json!(expiry.ends_at_ms()), case["usable_until_ms"]);
        let uri = example().to_setup_uri(&text(&case["passphrase"]).into(), expiry).unwrap();
        RemoteSettings::from_setup_uri(&uri, Some(&text(&case["derived"]).into()), 0).unwrap();
    }
}

#[test]
fn settings_files_are_read() {
    for case in each(&vectors("settings-file")["cases"]) {
        let file = format!("\u{FEFF}{}", case["file"]);
        let passphrase =
            Some(text(&case["config_passphrase"])).filter(|&own| own != "*").map(SecretString::from);
        let mut official = case["effective"].clone();
        if text(&case["what"]).starts_with("DEFECT") {
            official["passphrase"] = case["file"]["encryptedPassphrase"].clone();
        }
        assert_agrees(&RemoteSettings::from_settings_file(&file, passphrase.as_ref()).unwrap(), &official);
        if passphrase.is_some() {
            let open = |passphrase| RemoteSettings::from_settings_file(&file, passphrase).unwrap_err();
            assert_eq!(open(None), SettingsError::PassphraseNeeded);
            assert_eq!(open(Some(&"wrong".into())), SettingsError::UndecryptableFile);
        }
    }
    let server = json!({"couchDB_URI": "http://host", "couchDB_DBNAME": "notes"});
    let read = |more| RemoteSettings::from_settings_file(&with(&server, more).to_string(), None);
    for case in each(&vectors("generation-13")["settings_file"]["cases"]) {
        let secrets = json!({"passphrase": case["passphrase"], "idDerivationKey": case["idDerivationKey"]});
        assert_agrees(
            &read(case["file"].clone()).unwrap(),
            &with(&with(&case["file"], secrets), server.clone()),
        );
    }
    assert_eq!(read(json!({"remoteType": "MINIO"})).unwrap_err(), SettingsError::MissingServer);
    assert_eq!(read(json!({"idDerivationVersion": 1})).unwrap_err(), SettingsError::IdKeyMismatch);
    assert!(
        read(json!({"secretKey": "s", "P2P_passphrase": "s", "futureToken": "s"})).unwrap().values.is_empty()
    );
}

fn example() -> RemoteSettings {
    let format = Format { encrypt: true, independent_ids: true, custom_chunk_size: 0.5, ..Format::default() };
    RemoteSettings {
        custom_headers: parse_custom_headers("X-One: a\nX-Two: b:c"),
        jwt: Some(Jwt {
            algorithm: "HS256".into(),
            key: "a2V5".into(),
            kid: "k".into(),
            subject: "s".into(),
            minutes: 9,
        }),
        secrets: Secrets {
            passphrase: Some("pä ss 🔑".into()),
            id_key: IdKey::from_hex(&"ab".repeat(32)).ok(),
        },
        values: format.to_tweaks(),
        ..RemoteSettings::from_url("https://alice:p%25ss@host/base/notes").unwrap()
    }
}

#[test]
fn what_we_write_is_read_back() {
    let (settings, passphrase) = (example(), SecretString::from("uri pass"));
    for uri in [settings.to_setup_uri(&passphrase, Expiry::Persistent), settings.to_qr_uri()] {
        let read = RemoteSettings::from_setup_uri(&uri.unwrap(), Some(&passphrase), 0).unwrap();
        assert_eq!(flatten(&read), flatten(&settings));
        assert!(settings.values.iter().all(|(key, value)| &read.values[key] == value));
        assert_eq!(read.values["isConfigured"], true);
    }
}

#[test]
fn our_qr_payload_is_the_plug_ins_with_the_newer_positions_after_it() {
    let official = vectors("setup-uri");
    let official = text(&official["qr"][0]["uri"]);
    let ours = RemoteSettings::from_setup_uri(official, None, 0).unwrap().to_qr_uri().unwrap();
    // The plug-in has a shorter spelling for an empty object.
    assert_eq!(ours.replace("v2%7B%7D", "v1%5E"), format!("{official}fA10V0A10fff"));
}

#[test]
fn custom_headers_keep_their_colons() {
    let vectors = vectors("auth");
    let parse = |index: usize| parse_custom_headers(text(&vectors["custom_headers"][index]["text"]));
    assert_eq!(parse(0).into_iter().collect::<Value>(), vectors["custom_headers"][0]["official"]);
    assert_eq!(json!(parse(1)), json!([["X-Url", "https://example.com:8443/x"]]));
}

#[test]
fn a_buckets_settings_are_read_in_each_form_and_survive_a_setup_uri() {
    let shown = |settings: &RemoteSettings| {
        let BucketSettings { region, prefix, path_style } = settings.bucket.clone().unwrap();
        let keys = (settings.user.as_deref(), exposed(&settings.password));
        json!([settings.url, settings.database, region, prefix, path_style, keys, settings.custom_headers])
    };
    let string = |text| RemoteSettings::from_connection_string(text).unwrap();
    let file = |object: Value| RemoteSettings::from_settings_file(&object.to_string(), None).unwrap();
    for (settings, expected) in [
        (
            string(" SLS+S3://key:a/b+c%40@s3.example.com/?bucket=notes\r\n"),
            json!(["https://s3.example.com", "notes", "auto", "", true, ["key", "a/b+c@"], []]),
        ),
        (
            string(
                "sls+s3://k:s@x/?endpoint=http%3A%2F%2Fr2.test%2Fnotes&bucket=notes&region=eu&prefix=a+b%2F&headers=X%3A+y&pathStyle=false",
            ),
            json!(["http://r2.test", "notes", "eu", "a b/", false, ["k", "s"], [["X", "y"]]]),
        ),
        (
            file(
                json!({ "remoteType": "MINIO", "bucket": " notes", "region": "eu-west-1", "accessKey": "k ", "secretKey": "s" }),
            ),
            json!(["https://s3.eu-west-1.amazonaws.com", "notes", "eu-west-1", "", true, ["k", "s"], []]),
        ),
    ] {
        assert_eq!(shown(&settings), expected);
        assert_eq!(
            shown(&RemoteSettings::from_setup_uri(&settings.to_qr_uri().unwrap(), None, 0).unwrap()),
            expected
        );
    }
}

#[test]
fn a_buckets_id_proof_is_the_official_one() {
    let case = &vectors("generation-13")["agreement_proof"]["cases"][0];
    let settings = json!({
        "encrypt": true, "usePathObfuscation": true, "passphrase": "*rHGMPtr6oWw7VSa3W3wpa8fT8U",
        "idDerivationVersion": 1, "idDerivationKey": case["key"],
    });
    // A settings file seals its secrets in the same way, under that passphrase, so its reader can open the proof.
    let file = json!({
        "couchDB_URI": "http://host", "couchDB_DBNAME": "notes", "encrypt": true,
        "encryptedPassphrase": crate::codec(&settings).id_proof(),
    });
    let opened = RemoteSettings::from_settings_file(&file.to_string(), None).unwrap();
    assert_eq!(exposed(&opened.secrets.passphrase), case["proof"]);
}
