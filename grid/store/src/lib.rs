//! What Covey keeps on a local disk or on S3: blobs and versioned records.

mod blobs;
mod bucket;
mod chunks;
mod disk;
pub mod folder;
pub mod record;

pub use blobs::{BlobStream, BlobWriter, Blobs, Durability};
pub use bucket::Bucket;
pub use chunks::Download;
pub use disk::{Disk, DiskEntry, DiskFile};

/// The target of the log's lines about damaged files. A command shows these even with its log off.
pub const DAMAGE: &str = "covey::damage";
