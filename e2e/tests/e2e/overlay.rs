//! Topologies, links, groupcast and blobs on real nodelets.

use std::{
    fs,
    os::unix::fs::FileExt,
    time::{Duration, UNIX_EPOCH},
};

use covey_core::topology::Shape;
use covey_e2e::{
    app_grid::{AppGrid, ECHO, WAIT},
    load::Load,
    process::{are_connected, descendants, run, signal},
};
use covey_hub::Phase;
use covey_proto::counters::{BYTES_DIRECT, BYTES_RELAYED, INPUT_BYTES_FROM_HUB, STEALS};
use covey_sim::TOPOLOGIES;
use rustix::process::Signal;

const NEVER: Duration = Duration::from_secs(1 << 30);
const MIB: usize = 1 << 20;

#[tokio::test(flavor = "multi_thread")]
async fn a_job_ends_under_every_topology_and_through_swaps() {
    let (grid, work) = (AppGrid::start(WAIT, 6, &[]).await.unwrap(), Duration::from_secs(4));
    for (number, topology) in TOPOLOGIES.into_iter().enumerate() {
        grid.set_topology(topology);
        let job = grid.submit_wait(&number.to_string(), work, UNIX_EPOCH, NEVER).await.unwrap();
        assert_eq!(grid.total(&job).await.unwrap(), work.as_micros(), "{topology:?}");
        assert!(!topology.is_empty() || grid.counter(&job, STEALS) == 0);
    }
    let (work, mut swaps) = (Duration::from_secs(20), 0);
    let job = grid.submit_wait("swapped", work, UNIX_EPOCH, NEVER).await.unwrap();
    while !matches!(grid.hub.job(&job).unwrap().phase, Phase::Finished(_)) {
        grid.set_topology(TOPOLOGIES[swaps % TOPOLOGIES.len()]);
        swaps += 1;
        // The pace of the swaps, and no wait for anything.
        tokio::time::sleep(Duration::from_millis(300)).await;
    }
    assert!(grid.total(&job).await.unwrap() == work.as_micros() && swaps > 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn peers_without_room_for_direct_links_steal_through_the_hub() {
    let grid = AppGrid::start(WAIT, 3, &["--max-links", "0"]).await.unwrap();
    let job = grid.submit_wait("long", NEVER / 2, UNIX_EPOCH, NEVER).await.unwrap();
    grid.await_counter(&job, STEALS, 2).await.unwrap();
    assert!(grid.counter(&job, BYTES_RELAYED) > 0 && grid.counter(&job, BYTES_DIRECT) == 0);
    let [first, second] = [0, 1].map(|n| grid.nodelets[n].pid());
    covey_e2e::eventually("the probes to end", || (!are_connected(first, second)).then_some(()));
}

#[tokio::test(flavor = "multi_thread")]
async fn all_workers_get_groupcasts_in_one_order_and_each_multicast() {
    let grid = AppGrid::start(ECHO, 6, &[]).await.unwrap();
    for topology in [&[Shape::SegmentAware][..], &[Shape::Ring], &[]] {
        grid.set_topology(topology);
        let job = grid.submit_echo(&format!("{topology:?}"), 0, 6).await.unwrap();
        assert_eq!(grid.verdict(&job).await.unwrap(), "all agree", "{topology:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_late_peer_and_a_restarted_worker_get_the_earlier_groupcasts() {
    let grid = AppGrid::start(ECHO, 3, &[]).await.unwrap();
    grid.cordon(2);
    let job = grid.submit_echo("late", 0, 3).await.unwrap();
    // Both workers have heard the 50 lines of each.
    grid.await_counter(&job, "lines", 200).await.unwrap();
    descendants(grid.nodelets[0].pid()).into_iter().for_each(|worker| signal(worker, Signal::KILL));
    grid.await_counter(&job, "loaded", 3).await.unwrap();
    grid.set_topology(&[Shape::SegmentAware]);
    assert_eq!(grid.verdict(&job).await.unwrap(), "all agree");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_blob_comes_from_a_peer_and_its_corrupt_chunk_from_elsewhere() {
    let grid = AppGrid::start(ECHO, 2, &[]).await.unwrap();
    grid.cordon(1);
    let job = grid.submit_echo("blob", 8 * MIB, 0).await.unwrap();
    grid.await_counter(&job, "loaded", 1).await.unwrap();
    let cached = fs::File::options().write(true).open(&grid.cached(0).unwrap()[0]).unwrap();
    cached.write_all_at(b"damage", 6 * MIB as u64).unwrap();

    grid.set_topology(&[Shape::SegmentAware]);
    grid.await_counter(&job, "loaded", 2).await.unwrap();
    assert_eq!(grid.counter(&job, INPUT_BYTES_FROM_HUB), (8 + 2) * MIB as u64);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_cache_keeps_to_its_cap_and_an_input_beyond_it_waits_with_the_cause() {
    let grid = AppGrid::start(ECHO, 1, &["--max-cache", "8Mi"]).await.unwrap();
    for (size, kept) in [(3, 3), (4, 7), (6, 6)] {
        let job = grid.submit_echo(&size.to_string(), size * MIB, 0).await.unwrap();
        grid.await_counter(&job, "loaded", 1).await.unwrap();
        grid.hub.remove(&job);
        let sizes = grid.cached(0).unwrap().into_iter().map(|path| path.metadata().unwrap().len());
        assert_eq!(sizes.sum::<u64>(), kept * MIB as u64);
    }
    let large = grid.submit_echo("large", 9 * MIB, 0).await.unwrap();
    let is_unfit =
        |report: &covey_hub::JobReport| report.phase == covey_hub::Phase::Waiting(covey_hub::Wait::Unfit);
    let trouble = grid.report_when(&large, is_unfit).await.unwrap().trouble.unwrap();
    assert!(trouble.contains("--max-cache is 8 MiB"), "{trouble}");
}

#[tokio::test(flavor = "multi_thread")]
async fn views_built_from_changes_alone_make_a_perfect_chord_ring_after_churn() {
    let mut load = Load::enrol(40, "Chord").await.unwrap();
    load.grow_chord(20).await.unwrap();
    for reconnect in [false, true] {
        load.churn(Duration::from_millis(300), reconnect).await.unwrap();
    }
    load.grow_chord(40).await.unwrap();
    assert_eq!(load.sessions(), 40);
}

#[test]
fn offices_behind_nat_and_a_host_that_only_dials_out_work_as_one() {
    match covey_e2e::offices() {
        Ok(mut command) => println!("{}", run(&mut command).expect(0).out),
        Err(why) => covey_e2e::skip("offices behind NAT", why),
    }
}

#[test]
fn an_office_works_on_without_its_dispatchers_and_its_uplink_and_loses_no_result() {
    match covey_e2e::offices() {
        Ok(mut command) => println!("{}", run(command.args(["dispatchers", "0"])).expect(0).out),
        Err(why) => covey_e2e::skip("an office with dispatchers", why),
    }
}
