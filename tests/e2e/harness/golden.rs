use std::collections::BTreeMap;

use serde_json::{Value, json};
use testkit::S3Server;

use super::{Device, World};

/// Makes a test for each database in `tests/golden/remotes`, which calls `$check` with it.
#[macro_export]
macro_rules! for_each_golden_remote {
    ($check:ident) => {
        $crate::for_each_golden_remote! {
            $check: plain e2ee e2ee_obfuscated e2ee_obfuscated_compressed compressed hidden_files legacy_mix generation_13
            // It has names that differ only by case.
            #[cfg(target_os = "linux")] case_sensitive
        }
    };
    ($check:ident: $($(#[$condition:meta])* $name:ident)*) => {
        $($(#[$condition])* #[test] fn $name() { $check(&Golden::new(&stringify!($name).replace('_', "-"))); })*
    };
}

/// A database that official peers wrote, and what it should hold.
pub struct Golden {
    folder: String,
    settings: Value,
    pub expected: Value,
}

impl Golden {
    pub fn new(name: &str) -> Self {
        Self::at(&format!("remotes/{name}"))
    }

    pub fn bucket(name: &str) -> Self {
        Self::at(&format!("buckets/{name}"))
    }

    /// Fills the world's bucket. Returns the path of the official settings that reach it.
    pub fn load_objects(&self, world: &World) -> String {
        let objects = std::path::Path::new(&self.folder).join("objects");
        for key in testkit::vault::paths(&objects) {
            world.bucket().put(&key, &std::fs::read(objects.join(&key)).unwrap()).unwrap();
        }
        let (mut settings, path) = (self.settings.clone(), world.path("data.json"));
        (settings["accessKey"], settings["secretKey"]) = (S3Server::KEYS.0.into(), S3Server::KEYS.1.into());
        (settings["bucket"], settings["region"]) = (json!(world.database), json!(world.region()));
        settings["endpoint"] = format!("http://{}", world.proxy.address()).into();
        std::fs::write(&path, settings.to_string()).unwrap();
        path.to_str().unwrap().to_owned()
    }

    fn at(place: &str) -> Self {
        let folder = format!("{}/../../tests/golden/{place}", env!("CARGO_MANIFEST_DIR"));
        let json = |file| parse(&read(&folder, file));
        Self { settings: json("settings.json"), expected: json("expected.json"), folder }
    }

    pub fn load(&self, world: &World) {
        let files = ["docs.ndjson", "local.ndjson"].map(|file| read(&self.folder, file));
        world.load(files.iter().flat_map(|lines| lines.lines()).map(parse).collect());
    }

    /// The files that this system can hold, hidden ones too.
    pub fn files(&self) -> BTreeMap<&str, &Value> {
        self.named().filter(|(path, _)| !is_refused(path)).collect()
    }

    /// Whether it is encrypted, and has notes from before that was possible.
    pub fn has_unencrypted_notes(&self) -> bool {
        self.folder.ends_with("legacy-mix")
    }

    /// What a round reports.
    pub fn problems(&self) -> Vec<(&str, &str)> {
        let conflicts = self.named().filter(|(_, file)| file["conflicted"] == true);
        let refused = self.named().filter(|(path, _)| is_refused(path));
        conflicts
            .map(|(path, _)| (path, "conflict"))
            .chain(refused.map(|(path, _)| (path, "bad_path")))
            .collect()
    }

    /// The user gives only the secrets; the settings come from the server.
    pub fn device(&self, world: &World, name: &str) -> Device {
        let mut device = world.device(name).without("LIVESYNC_PASSPHRASE");
        if self.settings["encrypt"] == true {
            device = device.with("LIVESYNC_PASSPHRASE", self.settings["passphrase"].as_str().unwrap());
        }
        if let Some(key) = self.settings["idDerivationKey"].as_str() {
            device = device.with("LIVESYNC_ID_KEY", format!("sls-id-v1:{key}"));
        }
        device
    }

    /// A new device, checked to have got exactly the expected files and conflicts.
    #[track_caller]
    pub fn clone_from(&self, world: &World, name: &str, chunks: &str) -> Device {
        let device = self.device(world, name);
        let accept = format!("accept-unencrypted={}", self.has_unencrypted_notes());
        device
            .join("clone", &["--chunks", chunks, "--hidden", "--set", &accept, "--json"])
            .reports(&self.problems());
        assert_eq!(device.paths(), Vec::from_iter(self.files().into_keys()), "{name}");
        self.assert_files(&device);
        device
    }

    #[track_caller]
    pub fn assert_files(&self, device: &Device) {
        for (path, file) in self.files() {
            let found = json!([Self::sha256(&device.bytes(path)), device.mtime_ms(path)]);
            assert_eq!(found, json!([file["sha256"], file["mtime"]]), "{}: {path}", device.root.display());
        }
    }

    pub fn sha256(bytes: &[u8]) -> String {
        hex::encode(ring::digest::digest(&ring::digest::SHA256, bytes))
    }

    fn named(&self) -> impl Iterator<Item = (&str, &Value)> {
        let groups = ["files", "hidden"].into_iter().filter_map(|group| self.expected[group].as_object());
        groups.flatten().map(|(path, file)| (path.trim_start_matches("i:"), file))
    }
}

fn is_refused(path: &str) -> bool {
    cfg!(windows) && path.contains(':')
}

fn read(folder: &str, file: &str) -> String {
    std::fs::read_to_string(format!("{folder}/{file}")).unwrap()
}

fn parse(json: &str) -> Value {
    serde_json::from_str(json).unwrap()
}
