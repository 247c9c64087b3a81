//! What people type and save by mistake.

use std::fs;

use crate::harness::*;

#[test]
fn a_setting_that_cannot_work_is_refused_and_not_stored() {
    let world = World::new();
    let a = world.founder(&[]);
    let before = a.text(".livesync/config.toml");
    for (key, value, code, words) in [
        ("url", "nonsense", USAGE, "https://"),
        ("url", "", USAGE, "https://"),
        ("url", "http://ann:secret@127.0.0.1", USAGE, "no account"),
        ("database", " ", USAGE, "a name"),
        ("ignore-patterns", "(", USAGE, "regular expression"),
        ("ca-file", "absent.pem", FAILED, "absent.pem"),
    ] {
        assert!(!a.run(&["config", key, value]).exits(code).says(words).all().contains("secret"));
        assert_eq!(a.text(".livesync/config.toml"), before);
    }
}

/// Puts `line` first in the settings file, in place of that of `key`.
fn edit_setting(device: &Device, key: &str, line: &str) {
    let text = device.text(".livesync/config.toml");
    let others = text.lines().filter(|old| !old.starts_with(&format!("{key} =")));
    device.write(".livesync/config.toml", [line].into_iter().chain(others).collect::<Vec<_>>().join("\n"));
}

#[test]
fn a_setting_edited_by_hand_is_checked_alike_and_the_command_can_mend_it() {
    let world = World::new();
    let a = world.founder(&[]);
    let url = a.run(&["config", "url"]).text();
    for (key, value, words, mended) in [
        ("url", r#""nonsense""#, "https://", url.trim()),
        ("url", r#""http://ann:secret@127.0.0.1""#, "no account", url.trim()),
        ("database", r#"" ""#, "a name", &world.database),
        ("ignore-patterns", r#"["("]"#, "regular expression", ""),
        ("timeout", "-1", "a whole number", "60"),
    ] {
        edit_setting(&a, key, &format!("{key} = {value}"));
        for command in ["sync", "status", "config"] {
            let refusal = a.run(&[command]).exits(FAILED).says("config.toml, line 1").says(words);
            assert!(!refusal.all().contains("secret"));
        }
        a.run(&["config", key, mended]).succeeds();
    }
    a.assert_settled();
    edit_setting(&a, "none", "max_size_mb = 7");
    a.run(&["sync"]).exits(FAILED).says("`max-size-mb` stands twice");
    edit_setting(&a, "max_size_mb", "pull-olny = true");
    a.run(&["sync"]).exits(FAILED).says("no setting `pull-olny`");
}

#[test]
fn a_settings_file_works_as_people_save_it() {
    let world = World::new();
    let a = world.founder(&[]);
    a.run(&["config", "conflicts", "keep-both"]).succeeds();
    let clean = a.run(&["config", "--json"]).json();
    edit_setting(&a, "url", &format!("url = ' {}/_utils/ '", clean["url"].as_str().unwrap()));
    edit_setting(&a, "conflicts", "Conflicts = 'Keep-Both'");
    edit_setting(&a, "only", "only = ['']");
    let text = a.text(".livesync/config.toml").replace('\n', "\r\n");
    a.write(".livesync/config.toml", format!("\u{feff}{text}"));
    assert_eq!(a.run(&["config", "--json"]).succeeds().json(), clean);
    a.assert_settled();

    let behind_a_proxy = format!("http://127.0.0.1/{}", world.database);
    edit_setting(&a, "\u{feff}only", "ca-file = 'ca.pem'");
    a.replace(".livesync/config.toml", "ca-file = \"\"", "");
    edit_setting(&a, "url", &format!("url = '{behind_a_proxy}'"));
    let read =
        Run::of(a.binary().args(["config", "--json"]).current_dir(a.path("Folder 1"))).succeeds().json();
    assert_eq!(read["url"], behind_a_proxy);
    assert_eq!(read["ca-file"], a.root.canonicalize().unwrap().join("ca.pem").to_str().unwrap());
}

#[test]
fn a_setting_is_understood_however_it_is_spelt() {
    let world = World::new();
    let a = world.founder(&[]);
    assert_eq!(a.run(&["config", "conflicts", "Keep-Both"]).succeeds().text(), "keep-both\n");
    assert_eq!(a.run(&["config", "max_size_mb", "7"]).succeeds().text(), "7\n");
    a.run(&["config", "only", "Misspelt"]).succeeds().says("no folder Misspelt");
    for ending in ["", "/", "/_utils/", &format!("/{}/", world.database)] {
        let typed = format!("http://127.0.0.1/base{ending}");
        assert_eq!(a.run(&["config", "url", &typed]).succeeds().text(), "http://127.0.0.1/base\n");
    }
}

#[test]
fn the_remote_may_be_in_a_file_but_is_no_folder() {
    let world = World::new();
    let a = world.founder(&[]).with("LIVESYNC_URI_PASSPHRASE", "open sesame");
    let (uri, file) = (a.run(&["setup-uri"]).succeeds().text(), world.path("remote.txt"));
    for (name, remote) in [("b", uri), ("c", a.remote.clone())] {
        fs::write(&file, format!("\u{feff}{remote}\r\n")).unwrap();
        let device = world.device(name).with("LIVESYNC_URI_PASSPHRASE", "open sesame").via(file.display());
        device.join("clone", &[]).succeeds();
        assert_in_step(&a, &device);
    }
    world.device("d").via(a.root.display()).join("clone", &[]).exits(USAGE).says("is a folder");
}

#[test]
fn blank_lines_in_a_secret_file_do_not_count_and_a_stray_space_is_named() {
    let (world, passphrase) = (World::new(), PASSPHRASE);
    world.founder(&[]);
    let file = world.path("secret");
    let b = world.device("b").without("LIVESYNC_PASSPHRASE").with("LIVESYNC_PASSPHRASE_FILE", file.display());
    fs::write(&file, format!("{passphrase} \n")).unwrap();
    b.join("clone", &[]).exits(REFUSED).says("ends with a space");
    fs::write(&file, format!("\u{feff}\r\n{passphrase}\r\n  \r\n")).unwrap();
    b.join("clone", &[]).succeeds();
}

#[test]
fn a_folder_is_listed_as_a_shell_completes_it_and_has_no_status() {
    let world = World::new();
    let a = world.founder(&[]);
    let listed = a.run(&["ls", "Folder 1/"]).succeeds().text();
    assert!(!listed.is_empty());
    assert_eq!(a.run(&["ls", "./Folder 1/"]).succeeds().text(), listed);
    a.run(&["status", "Folder 1"]).exits(USAGE).says("is a folder");
}

#[test]
fn every_command_takes_a_path_from_the_working_directory() {
    let world = World::new();
    let a = world.device("a");
    for path in ["Plan.md", "Work/Plan.md", "Work/Old/Plan.md", "Workshop.md"] {
        a.write(path, path);
    }
    a.join("init", &[]).succeeds();
    let run = |arguments: &[&str]| Run::of(a.binary().args(arguments).current_dir(a.path("Work")));
    let listed = |arguments: &[&str]| {
        let text = run(&[&["ls"], arguments].concat()).succeeds().text();
        text.lines().map(|line| line.split('\t').next().unwrap()).collect::<Vec<_>>().join(" ")
    };
    let absolute = a.path("Work/Old/Plan.md").canonicalize().unwrap();
    for (typed, path) in [
        ("Plan.md", "Work/Plan.md"),
        ("../Plan.md", "Plan.md"),
        (absolute.to_str().unwrap(), "Work/Old/Plan.md"),
    ] {
        assert_eq!([listed(&[typed]), run(&["cat", typed]).succeeds().text()], [path; 2]);
        for command in ["info", "status"] {
            assert_eq!(run(&[command, typed, "--json"]).succeeds().json()["path"], path);
        }
    }
    assert_eq!(listed(&["."]), "Work/Old/Plan.md Work/Plan.md");
    assert_eq!(listed(&[]), "Plan.md Work/Old/Plan.md Work/Plan.md Workshop.md");
    assert_eq!(listed(&[".."]), listed(&[]));
    // A prefix from the vault's root works from anywhere.
    assert_eq!([listed(&["Work/"]), listed(&["/Plan"])], [listed(&["."]), "Plan.md".to_owned()]);
    assert_eq!(listed(&["./Work"]), "");
    for command in ["ls", "cat"] {
        run(&[command, "../../Plan.md"]).exits(USAGE).says("outside the vault");
    }
}

#[test]
fn a_hint_for_a_secret_names_no_command_that_needs_a_vault_where_there_is_none() {
    let world = World::new();
    let (a, b) = (world.founder(&[]), world.device("b"));
    let backup = world.path("notes.lsbackup");
    a.run(&["backup", backup.to_str().unwrap()]).succeeds();
    let restore = ["restore-backup", backup.to_str().unwrap(), b.root.to_str().unwrap()];
    let stranger = format!("http://nobody:wrong@{}/{}", world.proxy.address(), world.database);
    for run in [
        b.clone().via(stranger).join("clone", &[]).exits(FAILED).says("LIVESYNC_PASSWORD"),
        b.clone()
            .with("LIVESYNC_PASSPHRASE", "wrong")
            .join("clone", &[])
            .exits(REFUSED)
            .says("set LIVESYNC_PASSPHRASE"),
        b.clone().without("LIVESYNC_PASSPHRASE").run(&restore).exits(REFUSED).says("set LIVESYNC_PASSPHRASE"),
    ] {
        assert!(!run.stderr.contains("livesync config"), "{run}");
    }
}

#[test]
fn init_says_when_it_had_to_make_the_folder() {
    let world = World::new();
    let a = world.device("misspelt");
    fs::remove_dir(&a.root).unwrap();
    a.join("init", &[]).succeeds().says("a new and empty folder");
}
