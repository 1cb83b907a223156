//! Running a `GridJob` here or on the grid, and showing its results.

mod console;
mod draft;
mod earlier;
mod files;
mod images;
mod launch;
mod layout;
mod local;
pub mod logs;
mod objects;
mod show;
mod stream;
mod table;

pub use self::{
    console::{Console, Stream},
    draft::Draft,
    launch::{Destination, INTERRUPTED, launch},
    objects::print_objects,
    show::{Order, Outputs, show, unless_cut_off},
    stream::stream,
};
