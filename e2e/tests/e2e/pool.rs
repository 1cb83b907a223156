//! The task pool on real nodelets, with the `wait` example, whose results must add up exactly.

use std::time::{Duration, UNIX_EPOCH};

use covey_e2e::{
    app_grid::{AppGrid, WAIT},
    process::{descendants, signal},
};
use rustix::process::Signal;

const NEVER: Duration = Duration::from_secs(1 << 30);

#[tokio::test(flavor = "multi_thread")]
async fn every_result_counts_once_through_a_crash_a_leave_a_kill_and_a_sleep() {
    let (mut grid, work) = (AppGrid::start(WAIT, 5, &[]).await.unwrap(), Duration::from_secs(30));
    let job = grid.submit_wait("sum", work, UNIX_EPOCH, NEVER).await.unwrap();
    grid.report_when(&job, |report| report.progress.counters.get("steals") >= Some(&4)).await.unwrap();
    let pids: Vec<_> = grid.nodelets.iter().map(|nodelet| nodelet.pid()).collect();
    descendants(pids[0]).into_iter().for_each(|worker| signal(worker, Signal::KILL));
    signal(pids[1], Signal::STOP);
    signal(pids[2], Signal::KILL);
    signal(pids[4], Signal::TERM);
    grid.nodelets.remove(4).wait().expect(0);
    grid.report_when(&job, |report| report.progress.peers == 2 && report.trouble.is_some()).await.unwrap();
    signal(pids[1], Signal::CONT);
    assert_eq!(grid.total(&job).await.unwrap(), work.as_micros());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_task_that_kills_every_worker_fails_its_job_with_the_reason() {
    let grid = AppGrid::start(WAIT, 6, &[]).await.unwrap();
    // Too short to split, and deadly from its start.
    let job = grid.submit_wait("poison", Duration::from_millis(5), UNIX_EPOCH, Duration::ZERO).await.unwrap();
    let failure = grid.total(&job).await.unwrap_err().to_string();
    assert!(failure.contains("kills every worker") && failure.contains("the planted crash"), "{failure}");
    let next = grid.submit_wait("sound", Duration::from_secs(1), UNIX_EPOCH, NEVER).await.unwrap();
    assert_eq!(grid.total(&next).await.unwrap(), 1_000_000);
}
