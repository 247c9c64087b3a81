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
fn init_says_when_it_had_to_make_the_folder() {
    let world = World::new();
    let a = world.device("misspelt");
    fs::remove_dir(&a.root).unwrap();
    a.join("init", &[]).succeeds().says("a new and empty folder");
}
