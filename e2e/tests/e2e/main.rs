//! Tests on real processes. They are one program, since each would otherwise be linked apart.

mod access;
mod accounts;
mod batches;
mod chart;
mod corpus;
mod cubes;
mod dashboard;
mod department;
mod drop_in;
mod environments;
mod etcd;
mod experiments;
mod faults;
mod graphs;
mod gridjobs;
mod groups;
mod idleness;
mod jobs;
mod kubernetes;
mod ledger;
mod library;
mod manual;
mod marked_calls;
mod modules;
mod operations;
mod overlay;
mod owner;
mod plan;
mod platforms;
mod pool;
mod proofs;
mod proxies;
mod resume;
mod run;
mod s3;
mod safety;
mod sharing;
mod solve;
mod tools;
mod up;
mod upgrade;
mod wasi;
mod windows;

fn sha256(bytes: &[u8]) -> String {
    hex::encode(ring::digest::digest(&ring::digest::SHA256, bytes))
}
