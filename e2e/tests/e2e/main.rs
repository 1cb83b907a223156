//! Tests on real processes. They are one program, since each would otherwise be linked apart.

mod access;
mod corpus;
mod faults;
mod graphs;
mod gridjobs;
mod groups;
mod jobs;
mod ledger;
mod modules;
mod overlay;
mod owner;
mod plan;
mod pool;
mod resume;
mod run;
mod sim;
mod solve;
mod tools;
mod up;

fn sha256(bytes: &[u8]) -> String {
    hex::encode(ring::digest::digest(&ring::digest::SHA256, bytes))
}
