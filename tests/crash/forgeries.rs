//! A quick, seeded share of what the fuzz targets do.

use logchute::internals::Script;
use logchute::internals::{forge_checkpoint, forge_segment};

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
fn any_bytes_make_a_script_that_passes() {
    inputs(1_000, 200).for_each(|input| drop(pass(&Script::from_bytes(&input))));
}
