//! Notes that are written without pause while daemons run.

use std::io::{Seek, Write};
use std::process::Stdio;
use std::thread::sleep;
use std::time::Duration;

use super::*;

#[test]
fn lines_that_three_daemons_append_stand_once_and_in_their_writers_order() {
    let world = World::new();
    let ((a, b), c) = (world.pair(), world.member("c"));
    let devices = [("a", &a), ("b", &b), ("c", &c)];
    let _daemons = devices.map(|(_, device)| Daemon::in_step(device));
    // The lines share no word. If they did, one could pass for an edit of another, which can be a conflict.
    let line = |name: &str, number: usize| format!("{name}{number}");
    for number in 0..40 {
        devices.iter().for_each(|(name, device)| device.append(&note(1), &(line(name, number) + "\n")));
        sleep(Duration::from_millis(50));
    }
    let expected: Vec<_> =
        devices.iter().flat_map(|(name, _)| (0..40).map(|number| line(name, number))).collect();
    let added = || {
        let mut added: Vec<_> = a.text(&note(1))[note_text(1).len()..].lines().map(str::to_owned).collect();
        added.sort_by_key(|line| line.chars().next());
        added
    };
    let has_settled = || {
        added().len() >= expected.len()
            && [&b, &c].iter().all(|other| other.text(&note(1)) == a.text(&note(1)))
    };
    let _ = testkit::wait_until("the notes agree", has_settled);
    assert_eq!(added(), expected);
    assert!(has_settled());
}

#[test]
fn a_note_that_is_held_open_is_sent_and_takes_another_devices_edit() {
    let world = World::new();
    let (a, b) = world.pair();
    let _daemons = [&a, &b].map(Daemon::in_step);
    let (mut file, mut written) = (a.open_to_append(&note(1)), String::new());
    let mut write_until = |condition: &str, holds: &dyn Fn() -> bool| {
        eventually(condition, || {
            let line = format!("line {}\n", written.lines().count());
            file.write_all(line.as_bytes()).unwrap();
            written += &line;
            // A file is replaced only if it stays unchanged for a round, which takes longer on a busy machine.
            sleep(Duration::from_millis(300 + 50 * written.lines().count() as u64));
            holds()
        })
    };
    write_until("the first line has arrived", &|| b.text(&note(1)).contains("line 0"));
    // With one handle, the edit is made to the text that was read, even if a new line arrives in between.
    let mut edited = File::options().read(true).write(true).open(b.path(&note(1))).unwrap();
    let text = std::io::read_to_string(&edited).unwrap().replacen("first", "from b", 1);
    edited.rewind().and_then(|()| edited.write_all(text.as_bytes())).unwrap();
    drop(edited);
    write_until("the edit has arrived", &|| a.text(&note(1)).contains("from b"));
    write_until("one more line is written", &|| true);
    let expected = note_text(1).replace("first", "from b") + &written;
    let texts = || [&a, &b].map(|device| device.text(&note(1)));
    let waited = testkit::wait_until("every line is in the note", || texts() == [&*expected; 2]);
    assert!(waited.is_ok(), "{:?} instead of {expected:?}", texts());
}

#[test]
fn an_edit_that_arrives_while_put_reads_its_input_is_merged() {
    let world = World::new();
    let (a, b) = world.pair();
    let _daemon = Daemon::in_step(&a);
    let mut put = a.command(&["put", &note(1)]).stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    // This is more than a pipe holds, so `put` has begun to read once it is written.
    let text = note_text(1) + &"a long line\n".repeat(20_000);
    put.stdin.as_mut().unwrap().write_all(text.as_bytes()).unwrap();
    b.replace(&note(1), "first", "from b");
    b.sync();
    await_arrival(&b, &a, &note(1));
    assert!(put.wait().unwrap().success());
    assert!(a.text(&note(1)) == text.replace("first", "from b"));
}

#[test]
fn an_edit_follows_a_move_that_a_daemon_has_seen() {
    let world = World::new();
    let (a, b) = world.pair();
    let _daemon = Daemon::in_step(&a);
    a.rename(&note(1), "Folder 0/Moved.md");
    eventually("the move is sent", || !a.run(&["ls"]).text().contains(&note(1)));
    b.append(&note(1), "from b\n");
    b.sync();
    assert_eq!((b.text("Folder 0/Moved.md"), b.has(&note(1))), (note_text(1) + "from b\n", false));
    await_arrival(&b, &a, "Folder 0/Moved.md");
    assert_in_step(&a, &b);
}
