//! The mutator of the hub's and the nodelet's fuzz tests. `FUZZ_ROUNDS` makes them longer.

use covey_proto::v1;
use prost::Message;

/// Those of many seeded mutations of the samples' encodings that still decode.
pub fn mutants<M: Message + Default>(samples: &[M]) -> impl Iterator<Item = M> + use<M> {
    let rounds = std::env::var("FUZZ_ROUNDS").map_or(50_000, |rounds| rounds.parse().unwrap());
    let (samples, mut rng) =
        (samples.iter().map(M::encode_to_vec).collect::<Vec<_>>(), fastrand::Rng::with_seed(1));
    (0..rounds).filter_map(move |_: u64| {
        let mut bytes = samples[rng.usize(..samples.len())].clone();
        for _ in 0..rng.u8(..4) {
            let at = rng.usize(..bytes.len());
            match rng.u8(..6) {
                0 => bytes[at] ^= 1 << rng.u8(..8),
                1 => bytes[at] = rng.u8(..),
                2 => bytes[at] = [0, 0x7f, 0x80, 0xff][rng.usize(..4)],
                3 => bytes.truncate(at + 1),
                4 => bytes.insert(at, rng.u8(..)),
                // Protobuf merges messages that follow each other.
                _ => bytes.extend(samples[rng.usize(..samples.len())].repeat(rng.usize(1..80))),
            }
        }
        M::decode(&bytes[..]).ok()
    })
}

pub fn task_id() -> v1::TaskId {
    v1::TaskId { epoch: 1, serial: 0, path: vec![true; 100] }
}

pub fn counters() -> v1::Counters {
    v1::Counters { amounts: [("steals".into(), u64::MAX)].into() }
}

pub fn reduction() -> v1::Reduction {
    let sensors =
        [("load".into(), v1::Summary { count: u64::MAX, sum: f64::MAX, min: 0.0, max: 1.0 })].into();
    v1::Reduction { method: 1, body: Some(v1::reduction::Body::Report(v1::Readings { sensors })) }
}
