//! Databases that official peers wrote.

use crate::harness::*;

crate::for_each_golden_remote!(check);

fn check(golden: &Golden) {
    let world = World::new();
    golden.load(&world);
    let documents = world.documents();
    for chunks in ["on-demand", "all"] {
        let device = golden.clone_from(&world, chunks, chunks);
        assert_eq!(device.run(&["sync", "--json"]).reports(&golden.problems()).actions(), []);
    }
    assert!(world.documents() == documents, "cloning changed a document");
}
