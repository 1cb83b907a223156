//! Timing solvers on the corpus.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    process::Command,
};

use anyhow::{Context, Result};
use covey_bench::timing::time;
use covey_e2e::{corpus, covey, formula::Formula, on_path};
use tempfile::TempDir;

pub const LIMIT: f64 = 120.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Contender {
    Covey,
    Kissat,
    Cadical,
    Gimsatul,
    /// Kissat, after satsuma has broken the symmetries.
    Satsuma,
    OneThread,
    TwoPeers,
    Portfolio,
    Split,
}

impl Contender {
    /// `None` for a rival that is not on PATH.
    pub fn command(self) -> Option<Command> {
        let rival = |name: &str, flags: &[&str]| {
            let mut command = Command::new(on_path(name)?);
            command.args(flags);
            Some(command)
        };
        match self {
            Self::Kissat => rival("kissat", &["-q"]),
            Self::Cadical => rival("cadical", &["-q"]),
            Self::Gimsatul => rival("gimsatul", &["-q", "--threads=2"]),
            Self::Satsuma => {
                rival("bash", &["-c", r#"exec kissat -q < <(exec satsuma fix "$0" 2>/dev/null)"#])
                    .filter(|_| on_path("satsuma").and(on_path("kissat")).is_some())
            }
            Self::Covey => Some(covey(&["solve", "--threads", "2"])),
            Self::OneThread => Some(covey(&["solve", "--threads", "1"])),
            Self::TwoPeers => Some(covey(&["solve", "--peers", "2", "--threads", "1"])),
            Self::Portfolio | Self::Split => {
                Some(covey(&["solve", "--threads", "2", "--strategy", &format!("{self:?}")]))
            }
        }
    }
}

/// One shuffle of one instance.
pub struct Heat {
    pub name: String,
    pub file: PathBuf,
    pub satisfiable: bool,
    /// Wall seconds. A run that was cut off has the limit.
    pub seconds: BTreeMap<Contender, f64>,
}

pub struct Race {
    pub heats: Vec<Heat>,
    _scratch: TempDir,
}

impl Race {
    /// With no shuffles, each instance runs once, in its own order.
    pub fn run(
        sets: &str,
        shuffles: u64,
        with_sat: bool,
        mut contenders: BTreeSet<Contender>,
        limit: f64,
    ) -> Result<Self> {
        let (scratch, mut heats) = (TempDir::new()?, Vec::new());
        contenders.retain(|contender| contender.command().is_some());
        for set in sets.split_whitespace().filter(|_| !contenders.is_empty()) {
            println!(
                "{:<52}{}",
                format!("Wall seconds on {set}"),
                String::from_iter(contenders.iter().map(|it| format!("{:>10}", format!("{it:?}"))))
            );
            let instances = corpus::instances(set)
                .filter(|all| !all.is_empty())
                .with_context(|| format!("../shared/data/cnf has no set {set:?}"))?;
            for corpus::Instance { name, path, satisfiable, .. } in instances {
                if satisfiable && !with_sat {
                    continue;
                }
                let original = Formula::read(&path)?;
                for seed in shuffles.min(1)..=shuffles {
                    let shuffled = (seed > 0).then(|| original.shuffled(seed));
                    let file = shuffled
                        .as_ref()
                        .unwrap_or(&original)
                        .save(scratch.path(), &format!("{name}.{seed}.cnf"));
                    let mut heat = Heat { name: name.clone(), file, satisfiable, seconds: BTreeMap::new() };
                    print!("{name:<44.43}{seed:<2}{:<6}", if satisfiable { "SAT" } else { "UNSAT" });
                    for contender in &contenders {
                        let command =
                            contender.command().filter(|_| !satisfiable || *contender < Contender::Portfolio);
                        let seconds = command
                            .map(|command| time(command, &heat.file, satisfiable, limit))
                            .transpose()?;
                        print!("{:>10}", seconds.map(|seconds| format!("{seconds:.2}")).unwrap_or_default());
                        heat.seconds.extend(seconds.map(|seconds| (*contender, seconds)));
                    }
                    println!();
                    heats.push(heat);
                }
            }
            println!();
        }
        Ok(Self { heats, _scratch: scratch })
    }

    pub fn times(&self, contender: Contender) -> Vec<f64> {
        self.heats.iter().filter_map(|heat| heat.seconds.get(&contender).copied()).collect()
    }
}
