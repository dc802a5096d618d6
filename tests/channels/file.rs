use logchute::channel::BUILT_IN;

use crate::conformance::{self, Limits, Subject};

/// A channel in a new temporary directory.
pub fn stored(kind: &str, mut settings: Vec<(&str, String)>) -> Subject {
    let dir = tempfile::tempdir().unwrap();
    let path = |name| dir.path().join(name).to_str().unwrap().to_owned();
    settings.extend([
        ("checkpointDir", path("checkpoint")),
        ("dataDirs", path("data")),
        ("minimumRequiredSpace", "0".into()),
    ]);
    Subject::new(kind, settings, dir)
}

fn subject(limits: &Limits) -> Subject {
    stored("file", limits.settings())
}

conformance::suite!(conforms, subject, [queue, shared, bounded, cursors, durable]);

#[test]
fn it_serves_the_recoverable_memory_type() {
    let mut types = BUILT_IN.iter().copied().flatten();
    assert_eq!(types.find(|kind| kind.aliases.contains(&"recoverablememory")).unwrap().name, "file");
}

#[test]
fn releasing_frees_the_copies() {
    for kind in ["file", "spillablememory"] {
        conformance::assert_release_frees_the_copies(&*stored(kind, Vec::new()).open());
    }
    conformance::assert_release_frees_the_copies(&*Subject::new("memory", Vec::new(), ()).open());
}
