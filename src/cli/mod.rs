//! What the three command-line tools share.

mod escape;
mod manuals;
mod output;
mod progress;

pub use escape::{escape, is_unsafe_on_terminal};
pub use manuals::Manuals;
pub use output::{print, print_error, print_json, unless_pipe_closed};
pub use progress::{Unit, progress_bar};

pub use crate::plural::count;
