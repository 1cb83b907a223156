//! `covey usage`.

use std::cmp::Reverse;

use anyhow::{Context, Result, ensure};
use covey_client::{Access, usage};
use covey_proto::v1;
use k8s_openapi::jiff::{Timestamp, civil::DateTime, tz::TimeZone};

use crate::output::{self, csv, table};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Subject {
    Namespace,
    User,
    Peer,
}

#[derive(clap::Args)]
pub struct Args {
    /// From this time on: a date in UTC such as 2026-10-01, or how long ago, such as 7d [default: the beginning]
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<Timestamp>,
    /// Up to this time. A date means its start. Both times are widened to whole hours [default: now]
    #[arg(long, value_name = "TIME", value_parser = time)]
    until: Option<Timestamp>,
    /// What a row is about
    #[arg(long, value_enum, default_value = "namespace")]
    by: Subject,
    /// Print CSV
    #[arg(long)]
    csv: bool,
    #[command(flatten)]
    access: Access,
}

fn time(text: &str) -> Result<Timestamp> {
    let in_utc = || text.parse::<DateTime>().and_then(|it| TimeZone::UTC.to_timestamp(it)).ok();
    let ago = || Timestamp::now().checked_sub(humantime::parse_duration(text).ok()?).ok();
    let time = text.parse().ok().or_else(in_utc).or_else(ago);
    time.context(
        "write a date such as 2026-10-01, a time such as 2026-10-01T08:00+02:00, or a duration such as 7d",
    )
}

pub async fn run(args: Args) -> Result<()> {
    ensure!(
        args.since.zip(args.until).is_none_or(|(since, until)| since < until),
        "--since must be before --until"
    );
    let seconds = |time: Timestamp| time.as_second().max(0) as u64;
    let query = v1::UsageQuery {
        since: args.since.map_or(0, |time| (seconds(time) / 3600) as u32),
        until: args.until.map_or(u32::MAX, |time| seconds(time).div_ceil(3600) as u32),
        by_namespace: args.by == Subject::Namespace,
        by_user: args.by == Subject::User,
        by_peer: args.by == Subject::Peer,
        ..Default::default()
    };
    let is_chosen = args.access.namespace.is_some();
    let mut accounts = usage::read(&args.access.client().await?, is_chosen, query).await?;
    if let Some(namespace) = accounts.namespace.filter(|_| !is_chosen) {
        output::note(&format!("This is the use of the namespace {namespace}. --namespace chooses another."));
    }
    accounts.rows.sort_by_key(|row| Reverse(row.core_micros));
    let (subject, name): (_, fn(&v1::UsageRow) -> &str) = match args.by {
        Subject::Namespace => ("namespace", |row| &row.namespace),
        Subject::User => ("user", v1::UsageRow::user_name),
        Subject::Peer => ("peer", |row| &row.peer),
    };
    let rows = accounts.rows.iter().map(|row| {
        let [cores, gpus, lost] =
            row.hours().map(|hours| format!("{hours:.*}", if args.csv { 6 } else { 3 }));
        [if args.csv { csv::cell(name(row).as_bytes()) } else { name(row).into() }, cores, gpus, lost]
    });
    let lines = match args.csv {
        true => [format!("{subject},core_hours,gpu_hours,lost_core_hours")]
            .into_iter()
            .chain(rows.map(|row| row.join(",")))
            .collect(),
        false => table::lay_out([&subject.to_uppercase(), "CORE-HOURS", "GPU-HOURS", "LOST"], rows),
    };
    output::print(|output| lines.iter().try_for_each(|line| writeln!(output, "{line}")))?;
    ensure!(
        accounts.lost_days == 0,
        "these sums lack {} days, whose blobs the hub has lost",
        accounts.lost_days
    );
    Ok(())
}
