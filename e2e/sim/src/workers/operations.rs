//! The hub's own workers. They prepare inputs, check answers, audit proof logs, and make snapshots.
//!
//! They refuse what a real application would refuse. What no application could see goes to the checkers.

use std::collections::BTreeSet;

use bytes::Bytes;
use covey_core::Ranges;
use covey_proto::v1::{self, from_worker::Body as Out, open::Operation, to_worker::Body as In};

use super::{
    Machine, Task,
    search::{Fragment, SALVAGED, mark},
    wire::Wire,
};
use crate::{
    check,
    history::PassedCheck,
    runtime::now,
    workload::{self, Search, TaskName, pack, unpack},
};

pub(super) async fn serve(machine: &Machine, open: v1::Open, mut wire: Wire) -> Option<()> {
    let (index, reports) = (*unpack(&open.params).first()? as usize, wire.reports());
    let job = &machine.world.scenario.jobs[index];
    let (operation, done) = (open.operation?, Out::Done(v1::Done::default()));
    if let Operation::Confirm(result) = operation {
        let input = wire.read_input().await?;
        let (long, input) = input.split_at_checked(open.auxiliary_bytes.unwrap_or(0) as usize)?;
        let (task, result) = (TaskName::from_bytes(input)?, [&result[..], long].concat());
        let is_right = result == task.right_output(&job.steps()[task.step]);
        reports.send(if is_right { done } else { Out::Refused("the result is wrong".into()) });
        return Some(());
    }
    let search = job.search()?;
    let expected =
        if matches!(operation, Operation::Snapshot(_)) { workload::prepared_input } else { workload::input };
    if !wire.read_expecting(expected(index, search.input_bytes)).await? {
        reports.send(Out::Refused("the input makes no sense".into()));
        return Some(());
    }
    let end = match operation {
        Operation::Prepare(_) => {
            reports.send_output(workload::prepared_input(index, search.input_bytes));
            Out::Done(v1::Done {
                root_task: Task::root(search).to_bytes(),
                keeps_snapshot: search.keeps_snapshot,
                keeps_proof_log: search.has_proof,
                ..Default::default()
            })
        }
        Operation::Snapshot(snapshot) => {
            reports.send_output([snapshot.open, snapshot.closed, vec![open.params]].concat().concat().into());
            done
        }
        Operation::Check(request) => check_ending(machine, index, search, request, &mut wire).await?,
        Operation::Salvage(_) => {
            let log = read_proof_log(&mut wire).await?;
            let sound = log.iter().filter(|(_, fragment)| !fragment.is_forged && search.gossips).take(3);
            let item =
                |(_, it): &(_, Fragment)| v1::Item { key: it.id, rank: 0, body: pack(&[SALVAGED, it.id]) };
            reports.send(Out::Items(v1::Items { items: sound.map(item).collect(), ..Default::default() }));
            done
        }
        _ => return None,
    };
    reports.send(end);
    Some(())
}

async fn check_ending(
    machine: &Machine,
    job: usize,
    search: &Search,
    request: v1::Check,
    wire: &mut Wire,
) -> Option<Out> {
    let (world, generation) = (&machine.world, mark(&request.prepared));
    let log = if request.has_proof_log { read_proof_log(wire).await? } else { Vec::new() };
    tokio::time::sleep(search.check_time).await;
    let (mut liars, is_answered) = (Vec::new(), request.answer.is_some());
    if let Some(answer) = request.answer {
        let [answered_in, point] = unpack(&answer)[..] else { return None };
        world.require(check::generation::is_current(job, answered_in, generation));
        if Some(point) != search.answer_at {
            return Some(Out::Refused("the answer is wrong".into()));
        }
    } else {
        let results = request.results.iter().map(|it| Task::from_bytes(it)).collect::<Option<Vec<_>>>()?;
        for result in &results {
            world.require(check::generation::is_current(job, result.generation?, generation));
        }
        let covered = check::coverage::results(&world.history(), job, search, &results);
        world.require(covered);
        if request.has_proof_log {
            if let Some((peer, _)) = log.iter().find(|(_, fragment)| fragment.is_forged) {
                return Some(Out::Blame(v1::Blame { why: "a step is wrong".into(), peer: peer.clone() }));
            }
            world.require(audit(job, search, &log));
        }
        liars.extend(results.iter().filter_map(|result| result.liar));
    }
    let mut history = world.history();
    // A batch's promoted task puts out what it would as a plain one.
    let as_task = |step| {
        if is_answered { TaskName { job, step: 0, task: 0 }.right_output(step) } else { workload::NO_ANSWER }
    };
    let result = world.scenario.jobs[job].steps().first().map(as_task);
    wire.reports().send_output(result.unwrap_or_else(|| pack(&[history.checks.len() as u64])));
    history.checks.push(PassedCheck { job, ended: now(), epoch: machine.epoch, liars });
    Some(Out::Done(v1::Done::default()))
}

/// Each fragment with the key of its peer, oldest first. The hub sends the newest first.
/// Those from before the job started over prove nothing, but may be cited.
async fn read_proof_log(wire: &mut Wire) -> Option<Vec<(Bytes, Fragment)>> {
    let (mut log, mut is_before_restart) = (Vec::new(), false);
    loop {
        match wire.receive().await? {
            In::Fragment(fragment) if fragment.peer.is_empty() => {
                return Some(log.into_iter().rev().collect());
            }
            In::Fragment(fragment) if fragment.peer[..] == covey_sdk::Trail::RESTART => {
                is_before_restart = true
            }
            In::Fragment(fragment) => {
                let mut read = Fragment::from_bytes(&fragment.data)?;
                if is_before_restart {
                    read = Fragment { id: read.id, cites: None, is_forged: false, covers: Vec::new() };
                }
                log.push((fragment.peer, read));
            }
            _ => return None,
        }
    }
}

/// Goes through a log that has no forged fragment.
fn audit(job: usize, search: &Search, log: &[(Bytes, Fragment)]) -> Result<(), crate::Violation> {
    let (mut seen, mut proved, mut is_in_order) = (BTreeSet::new(), Ranges::default(), true);
    for (_, fragment) in log {
        is_in_order &= fragment.cites.is_none_or(|earlier| seen.contains(&earlier));
        seen.insert(fragment.id);
        fragment.covers.iter().for_each(|range| proved.insert(range.clone()));
    }
    check::coverage::proof(job, search, &proved, is_in_order)
}
