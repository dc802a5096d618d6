//! A quick, seeded share of what the fuzz targets do.

use logchute::internals::Script;
use logchute::internals::{forge_checkpoint, forge_encrypted, forge_segment, forge_trailer, mix_files};

use crate::share;
use crate::workloads::pass;

fn inputs(stride: usize, longest: usize) -> impl Iterator<Item = Vec<u8>> {
    share(0..10_000, stride).map(move |seed| {
        let mut rng = fastrand::Rng::with_seed(seed);
        (0..rng.usize(4..longest)).map(|_| rng.u8(..)).collect()
    })
}

#[test]
fn no_segment_makes_the_channel_panic() {
    inputs(100, 30).for_each(|input| forge_segment(&input));
}

#[test]
fn no_checkpoint_makes_the_channel_panic() {
    inputs(100, 12).for_each(|input| forge_checkpoint(&input));
}

#[test]
fn no_encrypted_channel_makes_it_panic() {
    inputs(200, 30).for_each(|input| forge_encrypted(&input));
}

#[test]
fn no_trailer_has_a_damaged_event_delivered() {
    inputs(200, 20).for_each(|input| forge_trailer(&input));
}

#[test]
fn no_mix_of_files_makes_it_panic_or_is_changed_by_a_refusal() {
    inputs(200, 50).for_each(|input| mix_files(&input));
}

#[test]
fn any_bytes_make_a_script_that_passes() {
    inputs(1_000, 200).for_each(|input| drop(pass(&Script::from_bytes(&input))));
}
