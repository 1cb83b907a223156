//! The answer to one formula: fetching it, printing it, saving its proof and its cubes, and checking it.

mod conclusion;
mod cubes;
mod origin;
mod proof;
mod remote;
mod sync_read;
pub mod verify;

pub use self::{
    conclusion::{Conclusion, Expected, Style, result_of},
    cubes::CubeFiles,
    origin::Origin,
    proof::{NO_PIPE, ProofFile, ProofFormat},
    remote::fetch,
    sync_read::SyncRead,
};
