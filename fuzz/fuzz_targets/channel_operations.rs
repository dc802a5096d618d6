//! Any sequence of operations, faults and crashes keeps the channel's promises.

#![no_main]

use logchute::internals::Script;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let script = Script::from_bytes(input);
    if let Err(violation) = script.run() {
        panic!("{violation}\n{script:#?}");
    }
});
