//! Any bytes as the input of `channel-inspect import`: what is accepted must come out again.

#![no_main]

use logchute::channel::file::Options;
use logchute::fs::sim::SimDisk;
use logchute::inspect::{Error, Filter, Input, Inspector, Origin};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let options = Options { fs: SimDisk::new(1).fs(), max_file_size: 16 << 10, ..Options::new("/q") };
    let inspector = Inspector::new(options).unwrap().creating();
    match inspector.import(Input::File { bytes, again: false }) {
        Ok(imported) => {
            let exported = inspector.export(Origin::Queue, &Filter::default(), |_, _| Ok(())).unwrap();
            assert_eq!(exported.events, imported.events);
        }
        Err(error) => assert!(matches!(error, Error::Line { imported: 0, .. }), "{error}"),
    }
});
