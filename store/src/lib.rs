//! What Covey keeps on a local disk: blobs and versioned records.

mod blobs;
mod chunks;
pub mod folder;
pub mod record;

pub use blobs::{BlobStream, BlobWriter, Blobs, Durability};
pub use chunks::Download;
