//! Flags are the tool's business, and the library's errors name none.

use logchute::inspect::Error;

use crate::tool::{channel, expect};

#[test]
fn the_librarys_errors_name_no_flag() {
    use Error::*;
    let dir = || "q".into();
    for error in [
        NoChannel(dir()),
        NoFlumeFiles(dir()),
        NotCreated(dir()),
        AlreadyImported,
        TooScattered(1),
        NoRoomToScatter,
    ] {
        assert!(!error.to_string().contains("--"), "{error}");
    }
}

#[test]
fn the_tool_names_the_flag_that_helps() {
    let dir = channel();
    std::fs::write(dir.path().join("one.jsonl"), r#"{"body": "x"}"#).unwrap();
    expect(&dir, "stat none", 2, "`checkpoint` and `data`, or use --data-dir");
    expect(&dir, "stat q --flume", 2, "; leave out --flume");
    expect(&dir, "move q --to none", 2, "check the path, or add --create");
    expect(&dir, "import q -i one.jsonl", 0, "Imported 1 event");
    expect(&dir, "import q -i one.jsonl", 2, "already; add --again");
}
